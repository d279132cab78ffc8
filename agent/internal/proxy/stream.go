package proxy

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	proxyproto "github.com/pires/go-proxyproto"

	"github.com/metacircular/mcp/agent/internal/hop"
)

// serveStream passes an l4 or tcp connection on, byte for byte.
func (p *Proxy) serveStream(conn *clientConn, e *entry) {
	began := time.Now()
	app, release, err := p.open(conn.ctx, e, hop.Header{Kind: hop.KindStream, Route: e.name, Client: conn.client, Server: addrPort(conn.LocalAddr())})
	if e.RelayTo == nil { // else the far end counts it
		e.meter.count(began, err != nil)
	}
	if err != nil {
		p.cfg.Log.Warn("could not serve a connection", "route", e.name, "client", conn.client, "err", err)
		return
	}
	defer release()
	defer context.AfterFunc(conn.ctx, func() { app.Close() })()
	received, sent := splice(conn, app)
	if e.AccessLog {
		p.cfg.Log.Info("connection", "client", conn.client.Addr(), "route", e.name, "received", received, "bytes", sent, "duration", time.Since(began))
	}
}

// open can always try again, since none of the client's bytes has been sent.
func (p *Proxy) open(ctx context.Context, e *entry, h hop.Header) (app net.Conn, release func(), err error) {
	if e.RelayTo != nil {
		app, err = p.cfg.Network.Relay(ctx, e.RelayTo, hop.Header{Kind: hop.KindRelay, Port: e.Port, Client: h.Client})
		return app, func() { app.Close() }, err
	}
	if len(e.Nodes) == 0 {
		return p.openInstance(ctx, e.key(), h)
	}
	err = p.balance(ctx, e, func(w way) (again bool, err error) {
		if h.Hurry = !w.last; w.link == nil {
			app, release, err = p.openInstance(ctx, edgeKey(h.Route), h)
		} else {
			app, err = w.link.Dial(ctx, h)
			release = func() { app.Close() }
		}
		return true, err
	})
	return app, release, err
}

func (p *Proxy) openInstance(ctx context.Context, k key, h hop.Header) (app net.Conn, release func(), err error) {
	err = p.toInstance(ctx, k, h.Hurry, func(e *entry, l *lease) (again bool, err error) {
		l.stream.Store(true)
		if app, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", e.Addr); err == nil && e.ProxyProtocol {
			if _, err = proxyproto.HeaderProxyFromAddrs(2, net.TCPAddrFromAddrPort(h.Client), net.TCPAddrFromAddrPort(h.Server)).WriteTo(app); err != nil {
				app.Close()
			}
		}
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
func splice(a, b net.Conn) (fromA, fromB int64) {
	pass := func(to, from net.Conn) int64 {
		n, err := io.Copy(to, from)
		if err != nil || closeWrite(to) != nil {
			a.Close()
			b.Close()
		}
		return n
	}
	var copying sync.WaitGroup
	copying.Go(func() { fromA = pass(b, a) })
	fromB = pass(a, b)
	copying.Wait()
	return fromA, fromB
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}
