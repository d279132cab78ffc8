package lab

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

const threadNetwork = "/proc/thread-self/ns/net"

// A namespace is a network namespace that only this process holds, so that it
// cannot outlive it. A nil one is the host's.
type namespace struct{ file *os.File }

func newNamespace(t testing.TB) *namespace {
	n := new(namespace)
	err := visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		n.file, err = os.Open(threadNetwork)
		return err
	})
	if errors.Is(err, unix.EPERM) {
		LeaveOut(t, "this machine does not allow network namespaces")
	}
	Check(t, err)
	t.Cleanup(func() { n.file.Close() })
	return n
}

// path names the namespace to other programs.
func (n *namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd()) }

// do runs fn in the namespace. A socket stays in the one where it was made.
func (n *namespace) do(fn func() error) error {
	if n == nil {
		return fn()
	}
	return visit(func() error { return unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET) }, fn)
}

func visit(enter, fn func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNetwork)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // other goroutines must not get this thread
		}
	}()
	return fn()
}
