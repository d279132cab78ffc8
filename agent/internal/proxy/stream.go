package proxy

import (
	"context"
	"net"
	"time"

	proxyproto "github.com/pires/go-proxyproto"

	"github.com/metacircular/mcp/agent/internal/hop"
)

// serveStream passes an l4 or tcp connection on, byte for byte.
func (p *Proxy) serveStream(conn *clientConn, route *Route) {
	if route.IsRelay {
		p.call(conn, route.Hostname, route.Port)
		return
	}
	if err := p.checkConn(route, conn); err != nil {
		return
	}
	began := time.Now()
	app, release, err := p.open(conn.ctx, route, hop.Header{
		Kind:   hop.KindStream,
		Route:  route.name,
		Guards: route.Guards,
		Client: conn.client,
		Server: addrPort(conn.LocalAddr()),
	})
	route.meter.count(began, failedIf(err != nil))
	if err != nil {
		p.sparingLog.Warn("could not serve a connection", "route", route.name, "client", conn.client, "err", err)
		return
	}
	defer release()
	p.carry(conn, app, route, began)
}

// carry joins a client to its app, until both have ended.
func (p *Proxy) carry(conn *clientConn, app net.Conn, route *Route, began time.Time) {
	defer context.AfterFunc(conn.ctx, func() { app.Close() })()
	client := net.Conn(conn)
	if socket := conn.Socket(); socket != nil && conn.caller != "" && conn.unread == nil {
		client = socket.TCPConn // between two bare sockets the kernel does the copying
	}
	received, sent := hop.Splice(client, app)
	if route.AccessLog {
		p.cfg.Log.Info("connection", "client", conn.client.Addr(), "route", route.name, "received", received, "bytes", sent,
			"duration", time.Since(began))
	}
}

// open can always try again, since none of the client's bytes has been sent.
func (p *Proxy) open(ctx context.Context, route *Route, h hop.Header) (app net.Conn, release func(), err error) {
	if len(route.Nodes) == 0 {
		return p.openInstance(ctx, route.key(), h)
	}
	err = p.balance(ctx, route, func(up upstream) (again bool, err error) {
		h.NoWait = !up.last
		if up.link == nil {
			app, release, err = p.openInstance(ctx, edgeKey(h.Route), h)
		} else {
			app, err = up.link.Dial(ctx, h)
			release = func() { app.Close() }
		}
		return true, err
	})
	return app, release, err
}

func (p *Proxy) openInstance(ctx context.Context, k key, h hop.Header) (app net.Conn, release func(), err error) {
	err = p.toInstance(ctx, k, h.NoWait, func(route *Route, l *lease) (again bool, err error) {
		l.stream.Store(true)
		app, err = appDialer.DialContext(ctx, "tcp", route.Addr)
		if err == nil && route.ProxyProtocol {
			if _, err = proxyproto.HeaderProxyFromAddrs(2, net.TCPAddrFromAddrPort(h.Client),
				net.TCPAddrFromAddrPort(h.Server)).WriteTo(app); err != nil {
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
