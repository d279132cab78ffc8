package datagram

import (
	"errors"
	"net"
	"sync"
	"syscall"
)

var buffers = sync.Pool{New: func() any { return new([maxSize]byte) }}

// A socketFlow leads to an app on this node.
type socketFlow struct {
	conn      *net.UDPConn
	address   string
	addressOf func() string
}

// Dial opens a flow to the address that addressOf gives, which lasts for as long as that gives the same.
// It returns nil if there is no address, or no socket to be had.
func Dial(addressOf func() string, reply func([]byte)) Flow {
	address := addressOf()
	conn, err := net.Dial("udp", address)
	if err != nil {
		return nil
	}
	f := &socketFlow{conn.(*net.UDPConn), address, addressOf}
	go f.readReplies(reply) // it ends with Close
	return f
}

func (f *socketFlow) Send(data []byte) bool {
	if f.addressOf() != f.address {
		return false
	}
	_, _ = f.conn.Write(data) // a datagram may be lost
	return true
}

func (f *socketFlow) Close() { f.conn.Close() }

// readReplies has a buffer only while there is something to read, since most sessions are waiting.
func (f *socketFlow) readReplies(reply func([]byte)) {
	raw, err := f.conn.SyscallConn()
	for err == nil {
		var buffer *[maxSize]byte
		var n int
		var readErr error
		err = raw.Read(func(fd uintptr) (done bool) {
			buffer = buffers.Get().(*[maxSize]byte)
			n, readErr = syscall.Read(int(fd), buffer[:])
			if errors.Is(readErr, syscall.EAGAIN) {
				buffers.Put(buffer)
				return false
			}
			return true
		})
		if err == nil && readErr == nil { // else the app is not listening yet
			reply(buffer[:n])
			buffers.Put(buffer)
		}
	}
}
