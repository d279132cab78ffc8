// Package process runs plain processes. Each has a keeper, a copy of this
// program that outlives the agent, to hold its log and its exit code. The keeper
// holds a file lock for as long as it lives, so whether an instance runs is never
// guessed from a process id that may have been used again.
package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
)

// The files of an instance's directory.
const (
	specFile  = "spec.json"
	stateFile = "state.json"
	lockFile  = "lock"
	logFile   = "log"
	workDir   = "work"
)

const (
	stopPoll = 5 * time.Millisecond
	// watchPoll finds the exit of an instance that an earlier agent started.
	watchPoll = 250 * time.Millisecond
	// lostExitCode stands for an exit that no keeper recorded, as in a power cut.
	lostExitCode = 137
)

// A Runtime keeps its instances and named volumes under one directory. An
// instance's id is "<service>/<name>".
type Runtime struct {
	dir    string
	exited chan string
}

// New returns the runtime in a directory.
func New(dir string) *Runtime { return &Runtime{dir: dir, exited: make(chan string, 64)} }

// state is what a keeper records of a run.
type state struct {
	Keeper   int       `json:"keeper"`
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
	ExitCode int       `json:"exit_code"`
}

func (r *Runtime) path(id string, name ...string) string {
	return filepath.Join(append([]string{r.dir, "processes", id}, name...)...)
}

// Create implements runtime.Runtime.
func (r *Runtime) Create(_ context.Context, s runtime.Spec) (string, error) {
	id := s.Service + "/" + s.Name
	if _, err := os.Stat(r.path(id, specFile)); err == nil {
		return "", fmt.Errorf("the name %s is in use", s.Name)
	}
	// A directory with no spec is from a creation that was cut short.
	if err := os.RemoveAll(r.path(id)); err != nil {
		return "", err
	}
	if err := os.MkdirAll(r.path(id, workDir), 0o700); err != nil {
		return "", err
	}
	for _, m := range s.Definition.Mounts() {
		link := r.path(id, workDir, m.Target)
		source, err := r.source(s.Service, m)
		if err != nil {
			return "", err
		}
		if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
			return "", err
		}
		if err := os.Symlink(source, link); err != nil {
			return "", err
		}
	}
	return id, disk.WriteJSON(r.path(id, specFile), s)
}

// Start implements runtime.Runtime.
func (r *Runtime) Start(_ context.Context, id string) error {
	lock, err := os.OpenFile(r.path(id, lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The keeper inherits the lock, so there is no moment when it runs unaccounted for.
	for attempt := 0; syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil; attempt++ {
		if attempt == 20 { // more than someone looking: it runs already
			return nil
		}
		time.Sleep(stopPoll)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	keeper := &exec.Cmd{Path: self, Args: []string{keeperName, r.path(id)}, Dir: "/",
		ExtraFiles: []*os.File{lock}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	report, err := keeper.StdoutPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		return err
	}
	text, err := io.ReadAll(report)
	if string(text) != startedReport {
		return errors.Join(errors.New(string(text)), err, ignoreExit(keeper.Wait()))
	}
	go func() { // reaps the keeper, which may well outlive this process
		_ = keeper.Wait()
		select {
		case r.exited <- filepath.Dir(id):
		default: // nobody is watching
		}
	}()
	return nil
}

// Stop implements runtime.Runtime.
func (r *Runtime) Stop(ctx context.Context, id string, grace time.Duration) error {
	killAt := time.Now().Add(grace)
	for sent := syscall.Signal(0); alive(r.path(id)); {
		signal := syscall.SIGTERM
		if time.Now().After(killAt) {
			signal = killSignal
		}
		if signal != sent {
			err := r.signalKeeper(id, signal)
			if err == nil { // else it is tried again
				sent = signal
			}
		}
		if !bus.Sleep(ctx, stopPoll) {
			return ctx.Err()
		}
	}
	return nil
}

func (r *Runtime) signalKeeper(id string, signal syscall.Signal) error {
	var st state
	if err := disk.ReadJSON(r.path(id, stateFile), &st); err != nil {
		return err
	}
	if st.Keeper <= 0 {
		return errors.New("it has no keeper yet")
	}
	return syscall.Kill(st.Keeper, signal)
}

// Remove implements runtime.Runtime. Volumes are links, which it does not follow.
func (r *Runtime) Remove(ctx context.Context, id string) error {
	if err := r.Stop(ctx, id, 0); err != nil {
		return err
	}
	return os.RemoveAll(r.path(id))
}

// Release implements runtime.Runtime.
func (r *Runtime) Release(ctx context.Context, service string) error {
	left, err := r.List(ctx, service)
	if err != nil || len(left) > 0 {
		return err
	}
	return os.RemoveAll(r.path(service))
}

// List implements runtime.Runtime.
func (r *Runtime) List(_ context.Context, service string) ([]runtime.Instance, error) {
	entries, err := os.ReadDir(r.path(service))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var instances []runtime.Instance
	for _, entry := range entries {
		id := service + "/" + entry.Name()
		var s runtime.Spec
		if err := disk.ReadJSON(r.path(id, specFile), &s); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		// Read after the lock, the state of an instance that has exited is its last.
		inst := runtime.Instance{Marks: s.Marks, ID: id, Running: alive(r.path(id))}
		if info, err := os.Stat(r.path(id, specFile)); err == nil {
			inst.Created = info.ModTime()
		}
		var st state
		if data, err := os.ReadFile(r.path(id, stateFile)); err == nil && json.Unmarshal(data, &st) == nil {
			inst.Started = st.Started
		}
		if !inst.Running {
			inst.ExitCode, inst.Finished = st.ExitCode, st.Finished
		}
		instances = append(instances, inst)
	}
	return instances, nil
}

// Watch implements runtime.Runtime.
func (r *Runtime) Watch(ctx context.Context, changed func(service string)) error {
	adopted := map[string]string{} // directory to service, of what runs when the watch starts
	services, _ := os.ReadDir(r.path(""))
	for _, service := range services {
		instances, _ := r.List(ctx, service.Name())
		for _, inst := range instances {
			adopted[r.path(inst.ID)] = service.Name()
		}
	}
	for {
		var poll <-chan time.Time
		if len(adopted) > 0 {
			poll = time.After(watchPoll)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case service := <-r.exited:
			changed(service)
		case <-poll:
			for dir, service := range adopted {
				if !alive(dir) {
					delete(adopted, dir)
					changed(service)
				}
			}
		}
	}
}

func alive(dir string) bool {
	lock, err := os.Open(filepath.Join(dir, lockFile))
	if err != nil {
		return false
	}
	defer lock.Close()
	return errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

func ignoreExit(err error) error {
	if _, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil
	}
	return err
}
