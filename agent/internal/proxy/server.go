package proxy

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/agent/internal/inline"
)

const (
	headerTimeout     = 15 * time.Second
	clientIdleTimeout = 90 * time.Second
	// hopIdleTimeout is twice the edge's, so that it is always the edge that closes an idle hop, never under a request.
	hopIdleTimeout = 2 * hop.IdleTimeout
	maxHeaderBytes = 128 << 10
)

// An httpServer serves connections that the proxy has already accepted and sorted.
type httpServer struct {
	server *http.Server
	// inline has a connection that speaks HTTP/1.1 first, for as long as its requests are plain.
	inline *inline.Server
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

type connKey struct{}

func (p *Proxy) startHTTP(handler http.HandlerFunc, forEdges bool) *httpServer {
	s := &httpServer{conns: make(chan net.Conn), closed: make(chan struct{})}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	s.server = &http.Server{
		Handler:                      handler,
		MaxHeaderBytes:               maxHeaderBytes,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  clientIdleTimeout,
		Protocols:                    new(http.Protocols),
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     slog.NewLogLogger(p.cfg.Log.Handler(), slog.LevelDebug),
		BaseContext:                  func(net.Listener) context.Context { return p.ctx },
		ConnState: func(c net.Conn, state http.ConnState) {
			if counter, ok := c.(interface{ noteState(http.ConnState) }); ok {
				counter.noteState(state)
			}
		},
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, c)
		},
	}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetHTTP2(!forEdges)
	if forEdges {
		s.server.IdleTimeout, s.server.ReadHeaderTimeout, s.server.MaxHeaderBytes = hopIdleTimeout, hopIdleTimeout, 2*maxHeaderBytes
	}
	s.inline = &inline.Server{Config: s.server, Log: p.sparingLog}
	p.tasks.Go(func() { _ = s.server.Serve(s) }) // it ends only by shutdown
	return s
}

// serve has the server take what prepare makes of conn, unless that is nil, and returns when it is closed.
func (s *httpServer) serve(conn net.Conn, prepare func(net.Conn) net.Conn) {
	done := make(chan struct{})
	prepared := prepare(&servedConn{Conn: conn, done: sync.OnceFunc(func() { close(done) })})
	if prepared == nil {
		return
	}
	select {
	case s.conns <- prepared:
		<-done
	case <-s.closed:
	}
}

// serveInline returns what is left of a connection for net/http, or nil.
func (s *httpServer) serveInline(ctx context.Context, conn net.Conn) net.Conn {
	return s.inline.Serve(context.WithValue(ctx, connKey{}, conn), conn)
}

func (s *httpServer) shutdown(ctx context.Context) {
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { s.inline.Shutdown(ctx) })
	if err := s.server.Shutdown(ctx); err != nil {
		s.server.Close()
	}
	s.close()
}

// Accept, Close and Addr make the httpServer its own net.Listener.
func (s *httpServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *httpServer) Close() error   { s.close(); return nil }
func (s *httpServer) Addr() net.Addr { return &net.TCPAddr{} }

// A servedConn tells when the HTTP server, or a handler that took it over, has closed it.
type servedConn struct {
	net.Conn
	done func()
}

func (c *servedConn) Close() error {
	defer c.done()
	return c.Conn.Close()
}

func (c *servedConn) CloseWrite() error { return hop.CloseWrite(c.Conn) }

// clientOf returns the clientConn under a connection of the front server.
func clientOf(conn net.Conn) *clientConn {
	if outer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return clientOf(outer.NetConn())
	}
	return conn.(*servedConn).Conn.(*clientConn)
}
