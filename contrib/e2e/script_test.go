package e2e

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/metacircular/mcp/contrib/lab"
)

// TestAlone runs the scripts that need no cluster.
func TestAlone(t *testing.T) {
	t.Parallel()
	runScripts(t, "alone", func(testing.TB, *testscript.Env) {})
}

// TestFleet gives each script a localFleet, whose services directory is the script's own "services".
func TestFleet(t *testing.T) {
	t.Parallel()
	runScripts(t, "fleet", func(t testing.TB, env *testscript.Env) {
		f := localFleet(t)
		lab.Edit(t, f.Profile, `dir = "services"`, fmt.Sprintf("dir = %q", filepath.Join(env.WorkDir, "services")))
		env.Values[fleetKey{}] = f
		env.Setenv("MCP_CONFIG", f.Profile)
		env.Setenv("RIFT", f.worker.Dir)
		env.Setenv("RIFT_IP", f.worker.Machine.IP)
	})
}

type (
	fleetKey struct{}
	testKey  struct{}
)

func runScripts(t *testing.T, dir string, setup func(testing.TB, *testscript.Env)) {
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join("testdata", dir),
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			env.Values[testKey{}] = t
			env.Setenv("PATH", lab.Bin(t, "")+":"+env.Getenv("PATH"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			setup(t, env)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": cmdExits, "await": cmdAwait, "get": cmdGet, "daemon": cmdDaemon, "backend": cmdBackend},
	})
}

// exits CODE PROGRAM ARGS... runs a program that must exit with a code.
func cmdExits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(code) != args[0] {
		ts.Fatalf("exited with %d", code)
	}
}

// await PATTERN PROGRAM ARGS... runs a program until its output matches.
func cmdAwait(ts *testscript.TestScript, _ bool, args []string) {
	lab.Await(ts.Value(testKey{}).(testing.TB), func() error {
		err := ts.Exec(args[1], args[2:]...)
		if out := ts.ReadFile("stdout") + ts.ReadFile("stderr"); !regexp.MustCompile("(?m)" + args[0]).MatchString(out) {
			return fmt.Errorf("%v: no match for %s in:\n%s (%v)", args[1:], args[0], out, err)
		}
		return nil
	})
}

// get URL fetches a URL from the edge, or from the worker if it is internal.
func cmdGet(ts *testscript.TestScript, mustFail bool, args []string) {
	f := ts.Value(fleetKey{}).(*fleet)
	browser := f.public
	if strings.Contains(args[0], ".internal") {
		browser = f.Browser(f.worker)
	}
	body, err := browser.Fetch(args[0])
	if fmt.Fprintln(ts.Stdout(), body); (err != nil) != mustFail {
		ts.Fatalf("got %q, %v", body, err)
	}
}

// daemon stop|start master|rift|svc [VARIABLE=value]...
func cmdDaemon(ts *testscript.TestScript, _ bool, args []string) {
	f := ts.Value(fleetKey{}).(*fleet)
	d := map[string]*lab.Daemon{"master": f.Master, "rift": &f.worker.Daemon, "svc": &f.edge.Daemon}[args[1]]
	d.Env = append(d.Env, args[2:]...)
	map[string]func(){"stop": d.Stop, "start": d.Start}[args[0]]()
}

// backend serves HTTPS on $BACKEND_PORT of loopback, with the certificate in backend.pem.
func cmdBackend(ts *testscript.TestScript, _ bool, _ []string) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "backend of ", r.Host) }))
	server.Config.ErrorLog = discardLog
	server.StartTLS()
	ts.Defer(server.Close)
	ts.Setenv("BACKEND_PORT", strconv.Itoa(server.Listener.Addr().(*net.TCPAddr).Port))
	ts.Check(os.WriteFile(ts.MkAbs("backend.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
}
