package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/compose"
	"github.com/metacircular/mcp/cmd/internal/localfiles"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects/spec"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

// parseTarget splits SERVICE or SERVICE/COMPONENT.
func parseTarget(text string) (service, component string, err error) {
	if strings.HasSuffix(text, ".toml") || compose.IsFile(text) {
		return "", "", program.Usagef("%q is a file, not a service's name; to deploy a file, use: mcp deploy -f %s", text, text)
	}
	service, component, isComponent := strings.Cut(text, "/")
	err = spec.CheckName(service)
	if err == nil && isComponent {
		err = spec.CheckName(component)
	}
	if err != nil {
		return "", "", program.Usagef("%v", err)
	}
	return service, component, nil
}

// parseName takes the name of a whole service, a node or a user.
func parseName(text string) (string, error) {
	if whole, part, ok := strings.Cut(text, "/"); ok && errors.Join(spec.CheckName(whole), spec.CheckName(part)) == nil {
		return "", program.Usagef("this command takes no component; name all of %s", whole)
	}
	if err := spec.CheckName(text); err != nil {
		return "", program.Usagef("%v", err)
	}
	return text, nil
}

// optionalName is parseName for a command that may be given no service.
func optionalName(args []string) (string, error) {
	if len(args) == 0 {
		return "", nil
	}
	return parseName(args[0])
}

// A definitionFile is a definition or a Compose project on this machine. Once it is loaded, it has a definition or an error.
type definitionFile struct {
	// service, if it is set, is the name that the definition must have. The path "-" is stdin.
	service, path string
	// vars are set in place of the file's.
	vars map[string]string
	// project is for a Compose file. Its Files are those that follow path.
	project compose.Options

	// whole is as the file has it, and def is that without the builds, which stay here.
	whole, def *spec.Service
	// dir is where its relative paths start.
	dir      string
	bundles  localfiles.Bundles
	secrets  map[string][]byte
	buildEnv []string
	notices  []tomlfile.Problem
	err      error
}

func (f *definitionFile) isCompose() bool { return compose.IsFile(f.path) }

// load reads the definition and its files, and prints its notices.
func (f *definitionFile) load() {
	_, unreadFiles := f.open()
	if _, ok := errors.AsType[*fs.PathError](f.err); ok {
		f.err = program.Usagef("%v", f.err)
	}
	printNotices(f.notices)
	if f.err = cmp.Or(f.err, unreadFiles); f.err != nil {
		f.whole, f.def = nil, nil
	}
}

// peek is load without the notices. A definition whose files cannot be read counts as valid, and differs from any that is deployed.
func (f *definitionFile) peek() (data []byte) {
	data, _ = f.open()
	return data
}

// open returns the text of a TOML file.
func (f *definitionFile) open() (data []byte, unreadFiles error) {
	var inline map[string][]byte
	if f.isCompose() {
		inline = f.convert()
	} else if data, f.err = f.read(); f.err == nil {
		f.notices = f.parse(data)
		target, _ := filepath.EvalSymlinks(f.path) // for stdin there is none, and so the folder is the working one
		f.dir = filepath.Dir(cmp.Or(target, f.path))
	}
	if f.err == nil {
		unreadFiles = f.complete(data, inline)
	}
	return data, unreadFiles
}

// complete reads the files of a valid definition, and makes the one that is sent.
func (f *definitionFile) complete(data []byte, inline map[string][]byte) (err error) {
	f.bundles, err = localfiles.Read(f.whole, f.dir, inline)
	if failure, ok := errors.AsType[*localfiles.Error](err); ok {
		err = f.problem(data, failure.Key, failure.Message)
	}
	f.def = f.whole.Clone()
	for i := range f.def.Components {
		f.def.Components[i].Build = spec.ImageBuild{}
	}
	return err
}

// convert returns the contents of the files that stand in the project itself.
func (f *definitionFile) convert() (inline map[string][]byte) {
	opts := f.project
	opts.Files, opts.Vars, opts.Name = append([]string{f.path}, opts.Files...), f.vars, cmp.Or(opts.Name, f.service)
	result, err := compose.Convert(context.Background(), opts)
	if f.err = err; err != nil {
		return nil
	}
	f.whole, f.dir, f.secrets, f.buildEnv, f.notices = result.Definition, result.Dir, result.Secrets, result.BuildEnv, result.Notices
	return result.Inline
}

func (f *definitionFile) read() ([]byte, error) {
	if f.path == "-" {
		return io.ReadAll(io.LimitReader(os.Stdin, tomlfile.MaxSize+1))
	}
	return tomlfile.Read(f.path)
}

// name is the file's in messages.
func (f *definitionFile) name() string {
	if f.path == "-" {
		return "stdin"
	}
	return f.path
}

func (f *definitionFile) parse(data []byte) (notices []tomlfile.Problem) {
	f.whole, notices, f.err = spec.ParseWith(f.name(), data, f.vars)
	problems, _ := errors.AsType[tomlfile.Problems](f.err)
	isSyntax := len(problems) == 1 && problems[0].Key == "" && problems[0].Line > 0
	if isSyntax && f.path != "-" && filepath.Ext(f.path) != ".toml" {
		problems[0].Message += "; it was read as TOML, since a Compose file's name must end in .yaml or .yml"
	}
	if f.err == nil && f.service != "" && f.whole.Name != f.service {
		f.whole, f.err = nil, f.problem(data, "name", fmt.Sprintf("is %q, but the service is %q; the two must agree", f.whole.Name, f.service))
		return nil
	}
	return notices
}

// set changes a key at the top of a file, which has that text. A Compose file is the user's alone to change.
func (f *definitionFile) set(data []byte, key string, value any) error {
	if f.isCompose() {
		return fmt.Errorf("write x-mcp: {%s: %v} at its top", key, value)
	}
	return saveFile(f.path, tomlfile.Set(data, key, value, "name"))
}

func (f *definitionFile) problem(data []byte, key, message string) error {
	return tomlfile.Problems{{File: f.name(), Line: tomlfile.Line(data, key), Key: key, Message: message}}
}

// addSetFlag gives a command --set, and returns a function that reads it.
func addSetFlag(cmd *cobra.Command) (vars func() (map[string]string, error)) {
	settings := cmd.Flags().StringArray("set", nil, "NAME=value, in place of the value in [vars] or in .env; repeat for more")
	return func() (map[string]string, error) {
		vars := map[string]string{}
		for _, setting := range *settings {
			name, value, ok := strings.Cut(setting, "=")
			if !ok || name == "" || !utf8.ValidString(setting) {
				return nil, program.Usagef("--set %.70q is not NAME=value", setting)
			}
			vars[name] = value
		}
		return vars, nil
	}
}
