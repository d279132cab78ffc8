package proxy

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/agent/internal/tcp"
)

// A clientConn is a connection that one of the proxy's listeners accepted.
type clientConn struct {
	net.Conn
	port   int // as routes name it, whatever port_map made of it
	client netip.AddrPort
	// isCall says that it is a call to one of this node's names, from here or over a hop.
	isCall bool
	// caller is the service that it comes from, if that is known.
	caller string
	// inside says that it came from a container of this node, by a listener that only those reach.
	inside bool
	// unread is what was read to choose a route, and is to be read again.
	unread []byte
	// spoke says that there was anything to read then.
	spoke bool

	// ctx ends when the connection is closed.
	ctx    context.Context
	cancel context.CancelFunc
	active atomic.Int64 // when bytes last moved, since started
}

var started = time.Now()

func (c *clientConn) touch() { c.active.Store(int64(time.Since(started))) }

func (c *clientConn) Read(b []byte) (int, error) {
	if len(c.unread) == 0 {
		defer c.touch()
		return c.Conn.Read(b)
	}
	n := copy(b, c.unread)
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

func (c *clientConn) Write(b []byte) (int, error) {
	defer c.touch()
	return c.Conn.Write(b)
}

func (c *clientConn) CloseWrite() error { return hop.CloseWrite(c.Conn) }

func (c *clientConn) Close() error {
	c.cancel()
	return c.Conn.Close()
}

// Done implements hop.Conn.
func (c *clientConn) Done() <-chan struct{} { return c.ctx.Done() }

// Socket implements hop.Conn. It is nil for a call that has come over a hop.
func (c *clientConn) Socket() *tcp.Conn {
	socket, _ := c.Conn.(*tcp.Conn)
	return socket
}
