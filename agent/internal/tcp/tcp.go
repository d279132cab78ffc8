// Package tcp has the sockets that carry the proxy's traffic.
//
// They read and write without telling Go's scheduler. None of those calls can block, but a write often wakes the app,
// which takes the core. The scheduler would mistake that for a blocked thread and start another, and on a small machine
// the switching costs a fifth of the proxy's speed.
package tcp

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

// A Conn is a TCP connection.
type Conn struct {
	*net.TCPConn
	raw              syscall.RawConn
	reading, writing transfer
}

// A transfer is the call that is under way in one direction. It is kept with the connection, so that no call allocates.
type transfer struct {
	mu   sync.Mutex
	data []byte
	done int
	err  error
	// step makes the system call, and returns false to be called again once the socket is ready.
	step func(fd uintptr) bool
}

// New takes over a connection, which must be a *net.TCPConn.
func New(conn net.Conn) *Conn {
	c := &Conn{TCPConn: conn.(*net.TCPConn)}
	c.raw, _ = c.SyscallConn() // it fails only for nil
	c.reading.step, c.writing.step = c.reading.readSome, c.writing.writeAll
	return c
}

func (c *Conn) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	n, err := c.run(&c.reading, "read", b, c.raw.Read)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *Conn) Write(b []byte) (int, error) { return c.run(&c.writing, "write", b, c.raw.Write) }

// run gives the errors that package net would.
func (c *Conn) run(t *transfer, op string, data []byte, whenReady func(step func(uintptr) bool) error) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data, t.done, t.err = data, 0, nil
	err := whenReady(t.step)
	t.data = nil
	if waited, ok := err.(*net.OpError); ok {
		waited.Op = op
	}
	if t.err != nil {
		err = &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.err)}
	}
	return t.done, err
}

func (t *transfer) readSome(fd uintptr) bool {
	n, err := read(fd, t.data)
	if err == syscall.EAGAIN {
		return false
	}
	t.done, t.err = max(n, 0), err
	return true
}

func (t *transfer) writeAll(fd uintptr) bool {
	for t.done < len(t.data) {
		n, err := write(fd, t.data[t.done:])
		if err == syscall.EAGAIN {
			return false
		}
		if err != nil {
			t.err = err
			break
		}
		t.done += n
	}
	return true
}

// Silent reports whether the other end has neither hung up nor sent anything that is yet to be read.
func (c *Conn) Silent() bool {
	var peeked error
	err := c.raw.Control(func(fd uintptr) { peeked = peek(fd) })
	return err == nil && peeked == syscall.EAGAIN
}
