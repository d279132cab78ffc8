package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sys/unix"
)

const (
	raceReport   = "WARNING: DATA RACE"
	failureLines = 60 // of each log, when a test fails
)

// A Result is what a command did.
type Result struct {
	Stdout, Stderr string
	Code           int

	t    testing.TB
	args []string
}

// Run runs a command to its end.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if cmd.Stderr, cmd.WaitDelay = &stderr, time.Second; cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	if err := cmd.Start(); err != nil {
		t.Errorf("%v: %v", cmd.Args, err)
		return Result{Code: -1, t: t, args: cmd.Args}
	}
	defer time.AfterFunc(3*Patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // the code says it
	if strings.Contains(stderr.String(), raceReport) {
		t.Errorf("%v:\n%s", cmd.Args, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), t, cmd.Args}
}

// Err describes a command that did not succeed.
func (r Result) Err() error {
	if r.Code != 0 {
		return fmt.Errorf("%q exited with %d:\n%s%s", r.args, r.Code, r.Stdout, r.Stderr)
	}
	return nil
}

// OK ends the test unless the command succeeded, and returns its trimmed output.
func (r Result) OK() string {
	r.t.Helper()
	Check(r.t, r.Err())
	return strings.TrimSpace(r.Stdout)
}

// Fails ends the test unless the command exited with a code and said every part.
func (r Result) Fails(code int, parts ...string) {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("%q exited with %d, want %d:\n%s%s", r.args, r.Code, code, r.Stdout, r.Stderr)
	}
	Contains(r.t, r.Stdout+r.Stderr, parts...)
}

// A Process runs in the background until it is stopped or the test ends.
type Process struct {
	t      testing.TB
	name   string
	cmd    *exec.Cmd
	log    string
	nested bool // cmd is nsenter, and its child the program
	done   chan struct{}
}

// Start starts a program on the machine. If the test fails, the end of its log is shown under name.
func (m *Machine) Start(name string, args ...string) *Process {
	m.t.Helper()
	return m.StartCommand(name, m.Command(args...))
}

// StartCommand is Start for a command from Command.
func (m *Machine) StartCommand(name string, cmd *exec.Cmd) *Process {
	m.t.Helper()
	log, err := os.CreateTemp(m.Dir, name+"-*.log")
	Check(m.t, err)
	defer log.Close()
	p := &Process{t: m.t, name: name + " on " + m.Name, cmd: cmd, log: log.Name(), nested: m.init != nil, done: make(chan struct{})}
	if cmd.Stderr = log; cmd.Stdout == nil {
		cmd.Stdout = log
	}
	Check(m.t, cmd.Start())
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // Wait gives the code
	}()
	m.t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	log := p.Log()
	for _, fault := range []string{raceReport, "\ngoroutine 1 ", "\npanic: "} {
		if i := strings.Index(log, fault); i >= 0 {
			p.t.Errorf("%s:\n%.8000s", p.name, log[max(i-500, 0):])
			break
		}
	}
	if lines := strings.Split(log, "\n"); p.t.Failed() && len(lines) > 2 {
		p.t.Logf("log of %s:\n%s", p.name, strings.Join(lines[max(len(lines)-failureLines, 0):], "\n"))
	}
}

// Log returns what the program has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// Await waits until the program has printed every part.
func (p *Process) Await(parts ...string) {
	p.t.Helper()
	Await(p.t, func() error {
		ended := p.Ended()
		err := Has(p.Log(), parts...)
		if err != nil && ended {
			p.t.Fatalf("%s has ended, and %v", p.name, err)
		}
		return err
	})
}

// Ended reports whether the program has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// PID returns the program's id on the host, or 0 once it has gone.
func (p *Process) PID() int {
	for !p.Ended() {
		if !p.nested {
			return p.cmd.Process.Pid
		}
		if child, err := findChild(p.cmd.Process.Pid); err == nil {
			return child
		}
		time.Sleep(time.Millisecond)
	}
	return 0
}

// PeakMemory returns the most that the program has had resident, in bytes.
func (p *Process) PeakMemory() uint64 { return p.memory("VmHWM:") }

// Memory returns what it has resident now, its own code included.
func (p *Process) Memory() uint64 { return p.memory("VmRSS:") }

// OwnMemory leaves out the program's code, of which the kernel maps more or less as its page cache happens to be.
func (p *Process) OwnMemory() uint64 { return p.memory("RssAnon:") }

// CPU returns the time that it has used, to the nanosecond.
func (p *Process) CPU() time.Duration {
	p.t.Helper()
	var used unix.Timespec
	Check(p.t, unix.ClockGettime(int32(^p.PID()<<3|2), &used)) // this is clock_getcpuclockid
	return time.Duration(used.Nano())
}

func (p *Process) memory(field string) (size uint64) {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	Check(p.t, err)
	_, line, _ := strings.Cut(string(status), field)
	_, err = fmt.Sscan(line, &size)
	Check(p.t, err)
	return size << 10
}

// OpenFiles counts the program's file descriptors.
func (p *Process) OpenFiles() int {
	p.t.Helper()
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	Check(p.t, err)
	return len(files)
}

// Signal signals the program, if it still runs.
func (p *Process) Signal(signal syscall.Signal) {
	if pid := p.PID(); pid != 0 {
		_ = syscall.Kill(pid, signal) // it may just have ended
	}
	if p.nested && signal != syscall.SIGSTOP { // nsenter stops when its child does
		_ = p.cmd.Process.Signal(syscall.SIGCONT)
	}
}

// Wait waits for the program's end and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT)
		p.t.Fatalf("%s did not end", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop asks the program to end, which it must do cleanly.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	Equal(p.t, "the exit code of "+p.name, p.Wait(), 0)
}

// Kill ends the program at once.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

func findChild(pid int) (int, error) {
	children, err := (&process.Process{Pid: int32(pid)}).Children()
	if len(children) == 0 {
		return 0, errors.Join(errors.New("no child"), err)
	}
	return int(children[0].Pid), nil
}

func childOf(t testing.TB, pid int) int {
	child, err := findChild(pid)
	Check(t, err)
	return child
}
