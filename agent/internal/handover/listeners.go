// Package handover lets an agent pass its listening sockets to another, so that no
// connection is refused in between: those that neither has accepted wait in the kernel.
package handover

import (
	"cmp"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listeners are an agent's open ones, and those that it was left.
type Listeners struct {
	mu   sync.Mutex
	open map[string]*listener
	left Files
}

// Files are listening sockets, by name and address.
type Files map[string]*os.File

// Close closes this process's copies.
func (f Files) Close() {
	for _, file := range f {
		file.Close()
	}
}

// NewListeners takes over the files that a predecessor left, if any.
func NewListeners(left Files) *Listeners { return &Listeners{open: map[string]*listener{}, left: left} }

// Listen returns the listener that was left under a name for an address, or else a new one.
func (l *Listeners) Listen(name, address string) (ln net.Listener, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := name + " " + address
	if file := l.left[key]; file != nil {
		defer file.Close()
		delete(l.left, key)
		ln, err = net.FileListener(file)
	} else {
		ln, err = net.Listen("tcp", address)
	}
	if err != nil {
		return nil, err
	}
	l.open[key] = &listener{TCPListener: ln.(*net.TCPListener)}
	return l.open[key], nil
}

// DropLeft closes what was left and has not been asked for.
func (l *Listeners) DropLeft() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.left.Close()
	l.left = nil
}

// Copy returns a file for each that is open.
func (l *Listeners) Copy() (files Files, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	files = Files{}
	for key, ln := range l.open {
		if !ln.closed.Load() && err == nil {
			files[key], err = duplicate(ln)
		}
	}
	return files, err
}

// duplicate stands in for File, whose result makes both copies blocking once it is given to a child.
func duplicate(ln syscall.Conn) (file *os.File, err error) {
	raw, err := ln.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	closed := raw.Control(func(fd uintptr) { copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := cmp.Or(closed, err); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "listener"), nil
}

type listener struct {
	*net.TCPListener
	closed atomic.Bool
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.TCPListener.Close()
}
