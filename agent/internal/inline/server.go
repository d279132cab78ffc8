// Package inline serves and forwards the plainest HTTP/1.1 requests on one goroutine.
//
// net/http passes each request through a second goroutine on its way in, and two more on its way out. That is the largest
// cost that a proxy can avoid. The parsing is still net/http's, and so is every request that is not plain: see
// Server.Serve and CanSend.
package inline

import (
	"bufio"
	"context"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// A Server is the first to read a connection, and leaves to an http.Server what it does not serve itself.
type Server struct {
	// Config is that server. Its Handler, ReadHeaderTimeout and IdleTimeout hold here too.
	Config *http.Server
	Log    *slog.Logger

	closing atomic.Bool
	conns   sync.Map // of *conn
}

// A conn is one that a Server is reading.
type conn struct {
	net.Conn
	server *Server
	reader *bufio.Reader
	writer *bufio.Writer
	// ctx ends once the client has gone.
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}
	// waiting is set between requests. Whoever clears it has the connection: the next request, or Shutdown.
	waiting atomic.Bool
	// deadline is the one that is set for reads, if it is that of a wait for a request.
	deadline time.Time
	watcher  watcher
}

// Serve answers requests until the connection is over, and then closes it and returns nil. At the first request that
// is not plain it stops, and returns a connection from which that and the rest can be read.
func (s *Server) Serve(ctx context.Context, raw net.Conn) net.Conn {
	c := &conn{Conn: raw, server: s, reader: bufio.NewReaderSize(raw, maxRequest), writer: bufio.NewWriter(raw), done: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(context.WithValue(ctx, http.ServerContextKey, s.Config))
	s.conns.Store(c, nil)
	defer close(c.done)
	defer s.conns.Delete(c)
	defer c.cancel()

	describe := describer(raw)
	for patience := s.Config.ReadHeaderTimeout; c.awaitRequest(patience); patience = s.Config.IdleTimeout {
		r := c.plainRequest()
		if r == nil {
			return c.rest()
		}
		describe(r)
		if !c.answer(r) {
			break
		}
		runtime.Gosched() // other connections go first, since the next request cannot be there yet
	}
	raw.Close()
	return nil
}

// awaitRequest reports whether a request has begun to arrive.
func (c *conn) awaitRequest(patience time.Duration) bool {
	// Moving a deadline takes time, so it may be a little early.
	if deadline := time.Now().Add(patience); deadline.Sub(c.deadline).Abs() > patience/64 {
		c.deadline = deadline
		_ = c.SetReadDeadline(deadline) // on a closed connection the next read fails
	}
	c.waiting.Store(true)
	if c.server.closing.Load() {
		return false
	}
	for {
		first, err := c.reader.Peek(1)
		if err != nil {
			return false
		}
		if first[0] != '\r' && first[0] != '\n' { // some clients send an empty line after a body
			return c.waiting.Swap(false)
		}
		_, _ = c.reader.Discard(1) // it is in the buffer
	}
}

// answer runs the handler, and reports whether the connection can take another request.
func (c *conn) answer(r *http.Request) (again bool) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.watch()
	defer c.unwatch()
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler {
			c.server.Log.Error("a request caused a panic", "cause", cause, "stack", string(debug.Stack()))
		}
	}()
	w := newReply(c, r)
	c.server.Config.Handler.ServeHTTP(w, r.WithContext(ctx))
	return w.finish()
}

// Shutdown closes each connection as soon as it has no request, and all of them when ctx ends.
func (s *Server) Shutdown(ctx context.Context) {
	s.closing.Store(true)
	for key := range s.conns.Range {
		if c := key.(*conn); c.waiting.Swap(false) {
			c.Close()
		}
	}
	for key := range s.conns.Range {
		c := key.(*conn)
		select {
		case <-c.done:
		case <-ctx.Done():
			c.Close()
		}
	}
}
