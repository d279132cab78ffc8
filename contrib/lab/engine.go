package lab

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// These settings let podman work without systemd, and without the right to raise limits.
const containersConf = `[containers]
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
`

const (
	registriesConf = "[[registry]]\nlocation = \"" + RegistryAddr + "\"\ninsecure = true\n"
	policyJSON     = `{"default": [{"type": "insecureAcceptAnything"}]}`
)

// The kinds of engine.
const (
	Podman = "podman"
	Docker = "docker"
)

// An Engine is podman or Docker on one machine.
type Engine struct {
	*Process
	Kind string
	// Socket is a URL that works inside the machine and outside it.
	Socket string

	machine *Machine
	cli     []string
}

// Engine starts an engine, which can pull from the lab's registry.
func (m *Machine) Engine(kind string) *Engine {
	m.t.Helper()
	m.ServeRegistry()
	e := &Engine{Kind: kind, Socket: "unix://" + filepath.Join(m.Dir, kind+".sock"), machine: m, cli: []string{Podman}}
	e.Start()
	return e
}

// Start starts an engine again.
func (e *Engine) Start() {
	m := e.machine
	m.t.Helper()
	path := strings.TrimPrefix(e.Socket, "unix://")
	os.Remove(path)
	if e.Kind == Podman {
		e.Process = m.Start(Podman, Podman, "system", "service", "--time=0", e.Socket)
		Await(m.t, func() error { _, err := os.Stat(path); return err })
		return
	}
	usr := Unpacked(m.t, Docker)
	e.cli = []string{filepath.Join(usr, "bin", Docker), "--host", e.Socket}
	settings := m.Write("daemon.json", `{"deprecated-key-path": "/var/lib/docker-key.json"}`)
	e.Process = m.Start(Docker, "env", "PATH="+usr+"/bin:"+usr+"/sbin:"+os.Getenv("PATH"), "dockerd", "--config-file", settings,
		"--host", e.Socket, "--group", "root", "--dns", "127.0.0.1", "--log-level", "warn")
	Await(m.t, func() error { return e.Run("info").Err() })
}

// Run runs the engine's own CLI.
func (e *Engine) Run(args ...string) Result {
	e.machine.t.Helper()
	return e.machine.Run(slices.Concat(e.cli, args)...)
}

// Must runs the engine's own CLI, which must succeed.
func (e *Engine) Must(args ...string) string {
	e.machine.t.Helper()
	return e.Run(args...).OK()
}

// Containers returns the sorted names of the containers, running or not, that match a pattern.
func (e *Engine) Containers(pattern string) []string {
	e.machine.t.Helper()
	names := strings.Fields(e.Must("ps", "--all", "--format", "{{.Names}}"))
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { ok, _ := filepath.Match(pattern, name); return !ok })
}

// Runs identifies the run of every container, so that a restart shows.
func (e *Engine) Runs() string {
	e.machine.t.Helper()
	return e.Must(append([]string{"inspect", "--format", "{{.Id}} {{.State.Running}} {{.State.Pid}} {{.State.StartedAt}}"}, e.Containers("*")...)...)
}

// Client returns the path of a program that is this engine's command line.
func (e *Engine) Client() string {
	path := filepath.Join(e.machine.t.TempDir(), e.Kind)
	var words []string
	for _, word := range e.machine.Command(e.cli...).Args {
		words = append(words, strconv.Quote(word))
	}
	Check(e.machine.t, os.WriteFile(path, []byte("#!/bin/sh\nexec "+strings.Join(words, " ")+` "$@"`), 0o700))
	return path
}
