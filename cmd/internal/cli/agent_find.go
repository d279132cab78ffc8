package cli

import (
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

type agentProgram struct{ path, digest string }

// findAgents returns the programs for Linux among files and folders, by architecture.
func findAgents(paths []string) (map[string]agentProgram, error) {
	if len(paths) == 0 {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		paths = []string{filepath.Join(filepath.Dir(self), "mcp-agent")}
	}
	programs := map[string]agentProgram{}
	for _, root := range paths {
		if resolved, err := filepath.EvalSymlinks(root); err == nil {
			root = resolved
		}
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || path != root && entry.Name() != "mcp-agent" {
				return err
			}
			arch, p, err := inspectAgent(path)
			if other, twice := programs[arch]; twice && err == nil && other.digest != p.digest {
				return fmt.Errorf("%s and %s are both for %s", other.path, path, arch)
			}
			programs[arch] = p
			return err
		})
		if err != nil {
			return nil, program.Usagef("--binary: %v", err)
		}
	}
	return programs, nil
}

func inspectAgent(path string) (arch string, p agentProgram, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", p, err
	}
	defer file.Close()
	info, err := buildinfo.Read(file)
	if err != nil {
		return "", p, fmt.Errorf("%s is not mcp-agent; if it is an archive or a package, unpack it", path)
	}
	settings := map[string]string{}
	for _, s := range info.Settings {
		settings[s.Key] = s.Value
	}
	sum := sha256.New()
	size, err := io.Copy(sum, file)
	if settings["GOOS"] != "linux" || size > subjects.MaxProgram {
		err = fmt.Errorf("%s is not for Linux, or has more than %d MiB", path, subjects.MaxProgram>>20)
	}
	return settings["GOARCH"], agentProgram{path, hex.EncodeToString(sum.Sum(nil))}, err
}
