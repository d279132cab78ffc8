package lab

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Bin returns the path of mcp, mcp-master, mcp-agent, pebble or a test app. The two daemons have the race detector
// if the test has. The CLI has none, since tests start it thousands of times, and with it each start costs five times as much.
func Bin(t testing.TB, name string) string {
	dir, err := built()
	Check(t, err)
	return filepath.Join(dir, name)
}

// Race reports whether the race detector is on.
func Race() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Root returns the repository's top directory.
func Root(t testing.TB) string {
	dir, err := root()
	Check(t, err)
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	path, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(path))), err
})

// built keeps the programs in .cache, where go build links them again only after a change.
var built = sync.OnceValues(func() (string, error) {
	top, err := root()
	if err != nil {
		return "", err
	}
	race := Race()
	dir := filepath.Join(top, ".cache", fmt.Sprintf("test-bin-race-%t", race))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	daemons := exec.Command("go", "build", "-buildvcs=false", fmt.Sprintf("-race=%t", race), "-o", dir)
	// The agent runs itself in helper containers, so it must be static, and the race detector needs cgo.
	if race {
		daemons.Args = append(daemons.Args, "-tags=netgo,osusergo", "-ldflags=-linkmode=external -extldflags=-static")
		// Ciphers and compression share nothing, and would take most of the detector's time.
		daemons.Args = append(daemons.Args, "-gcflags=crypto/internal/fips140/...=-race=false",
			"-gcflags=github.com/klauspost/compress/...=-race=false")
	} else {
		daemons.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	daemons.Args = append(daemons.Args, "./cmd/mcp-master", "./cmd/mcp-agent")
	others := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./cmd/mcp", "./contrib/internal/...",
		"./contrib/consumers/...", "github.com/letsencrypt/pebble/v2/cmd/pebble")
	others.Env = append(os.Environ(), "CGO_ENABLED=0")
	for _, cmd := range []*exec.Cmd{daemons, others} {
		cmd.Dir = top
		if out, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%v: %w\n%s", cmd.Args, err, out)
		}
	}
	return dir, touchSources(top)
})

// touchSources looks at every source file, since go test reuses a result unless a file that the test looked at has changed.
func touchSources(top string) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != top && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err == nil && strings.HasSuffix(path, ".go") {
			_, err = os.Stat(path)
		}
		return err
	})
}

// Unpacked returns the usr folder of Debian's packages for "docker", "proxies", "sshd" or "bind", or of conda-forge's for "conda".
func Unpacked(t testing.TB, name string) string {
	usr := filepath.Join(Root(t), ".cache", name, "usr")
	if _, err := os.Stat(usr); err != nil {
		LeaveOut(t, name+" is not unpacked in .cache; make test does that, as root and with micromamba")
	}
	return usr
}
