package proxy

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/metacircular/mcp/agent/internal/hop"
)

// serveStream passes an l4 or tcp connection on, byte for byte.
func (p *Proxy) serveStream(conn *clientConn, e *entry) {
	h := hop.Header{Kind: hop.KindStream, Route: e.Key(), Client: conn.client, Server: addrPort(conn.LocalAddr())}
	app, release, err := p.open(e, h)
	if err != nil {
		p.cfg.Log.Warn("could not serve a connection", "route", e.Key(), "client", conn.client, "err", err)
		return
	}
	defer release()
	splice(conn, app)
}

func (p *Proxy) open(e *entry, h hop.Header) (app net.Conn, release func(), err error) {
	if len(e.Nodes) == 0 {
		return p.openInstance(p.ctx, e.key())
	}
	node := e.Nodes[0]
	if node == p.cfg.Network.Self() {
		return p.openInstance(p.ctx, edgeKey(h.Route))
	}
	if app, _, err = p.cfg.Network.Dial(p.ctx, node, h); err != nil {
		return nil, nil, err
	}
	return app, func() { app.Close() }, nil
}

func (p *Proxy) openInstance(ctx context.Context, k key) (app net.Conn, release func(), err error) {
	err = p.toInstance(ctx, k, func(e *entry, l *lease) (again bool, err error) {
		l.stream.Store(true)
		app, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", e.Addr)
		release = func() {
			app.Close()
			l.release()
		}
		return err != nil, err
	})
	return app, release, err
}

// splice copies both ways until both have ended. One side's end of input is
// passed on, and an error ends both.
func splice(a, b net.Conn) {
	var copying sync.WaitGroup
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		copying.Go(func() {
			if _, err := io.Copy(pair[0], pair[1]); err != nil || closeWrite(pair[0]) != nil {
				a.Close()
				b.Close()
			}
		})
	}
	copying.Wait()
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}
