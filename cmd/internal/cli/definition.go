package cli

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects/spec"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

// parseTarget splits SERVICE or SERVICE/COMPONENT.
func parseTarget(text string) (service, component string, err error) {
	if strings.HasSuffix(text, ".toml") {
		return "", "", program.Usagef("%q is a file, not a service's name; to deploy a file, use: mcp deploy -f %s", text, text)
	}
	service, component, isComponent := strings.Cut(text, "/")
	if err = spec.CheckName(service); err == nil && isComponent {
		err = spec.CheckName(component)
	}
	if err != nil {
		return "", "", program.Usagef("%v", err)
	}
	return service, component, nil
}

// parseName takes the name of a whole service, a node or a user.
func parseName(text string) (string, error) {
	if err := spec.CheckName(text); err != nil {
		return "", program.Usagef("%v", err)
	}
	return text, nil
}

// definitionPath returns where the services directory has a service.
func (a *app) definitionPath(service string) (string, error) {
	p, err := a.profile()
	if err != nil {
		return "", err
	}
	return filepath.Join(p.Services.Dir, service+".toml"), nil
}

// loadNamed reads a service from the services directory.
func (a *app) loadNamed(service string) (*spec.Service, error) {
	path, err := a.definitionPath(service)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, program.Usagef("there is no %s; write it, or name a file with -f", path)
	}
	return loadFile(path, service)
}

// loadFile reads a definition; "-" is stdin. Unless service is empty, it must be that service's.
func loadFile(path, service string) (*spec.Service, error) {
	var data []byte
	var err error
	if path == "-" {
		path = "stdin"
		data, err = io.ReadAll(io.LimitReader(os.Stdin, tomlfile.MaxSize+1))
	} else {
		data, err = tomlfile.Read(path)
	}
	if err != nil {
		return nil, program.Usagef("%v", err)
	}
	return parseDefinition(path, data, service)
}

func parseDefinition(path string, data []byte, service string) (*spec.Service, error) {
	def, notices, err := spec.Parse(path, data)
	if err != nil {
		return nil, err
	}
	if service != "" && def.Name != service {
		return nil, tomlfile.Problems{{File: path, Line: tomlfile.Line(data, "name"), Key: "name",
			Message: "is \"" + def.Name + "\", but the service is \"" + service + "\"; the two must agree"}}
	}
	printNotices(notices)
	return def, nil
}
