package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/metacircular/mcp/agent/internal/inline"
	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	dialTimeout = 3 * time.Second
	// appDialTimeout is for an attempt that is repeated. A dead container may leave nothing that refuses, and TCP would
	// wait a second before it tried again.
	appDialTimeout = 200 * time.Millisecond
	// appIdleTimeout is shorter than any common server's keep-alive, so that a
	// request is never sent on a connection that the app is just closing.
	appIdleTimeout = 1500 * time.Millisecond
	maxIdleConns   = 1024
)

var appDialer = net.Dialer{Timeout: appDialTimeout}

var errAppGone = errors.New("the app no longer listens")

// toApp sends a request to an instance on this node. If that has died, the request waits for the next,
// provided that it never arrived or is safe to repeat.
func (p *Proxy) toApp(r *http.Request, x *exchange, k key, noWait bool) (res *http.Response, err error) {
	// One repeat covers a crash, and keeps a request that causes it from causing any number.
	mayRepeat := !noWait && x.body.replayable() && inline.IsSafe(r)
	err = p.toInstance(r.Context(), k, noWait, func(route *Route, l *lease) (again bool, err error) {
		if route.Instance.gone.Load() && !route.appListens(r.Context()) {
			return true, errAppGone
		}
		res, err = route.send(r, x.body)
		if err == nil {
			x.lease = l
			delete(res.Header, headerFailure)
			return false, nil
		}
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return x.body.unspent(), err
		}
		if r.Context().Err() != nil || x.body.wasTooLong() || route.appListens(r.Context()) {
			return false, err
		}
		again, mayRepeat = mayRepeat, false
		return again, err
	})
	return res, err
}

func (route *Route) send(r *http.Request, b *body) (*http.Response, error) {
	protocol := route.Protocol
	if protocol == spec.ProtocolH2C && r.Header["Upgrade"] != nil { // only HTTP/1.1 can upgrade
		protocol = ""
	}
	r.URL.Scheme, r.URL.Host = "http", route.Addr
	if protocol == spec.ProtocolHTTPS {
		r.URL.Scheme = "https"
	}
	b.attach(r)
	return route.Instance.transport(r, protocol, spec.SampleHostname(route.Hostname)).RoundTrip(r)
}

// appListens looks whether the instance is still there, and has later requests look too if it is not.
func (route *Route) appListens(ctx context.Context) bool {
	conn, err := appDialer.DialContext(ctx, "tcp", route.Addr)
	if err == nil {
		defer conn.Close()
		err = tcp.StaysOpen(conn, tcp.ForwarderGrace)
	}
	route.Instance.gone.Store(err != nil)
	return err == nil
}

// A dialect is a way to speak to an instance. An inline one is for one address.
type dialect struct{ protocol, hostname, inline string }

func (i *Instance) transport(r *http.Request, protocol, hostname string) http.RoundTripper {
	d := dialect{protocol: protocol, hostname: hostname}
	if protocol != spec.ProtocolH2C && protocol != spec.ProtocolHTTPS && inline.CanSend(r) {
		d = dialect{inline: r.URL.Host}
	}
	t, ok := i.transports.Load(d)
	if !ok {
		t, _ = i.transports.LoadOrStore(d, d.newTransport())
	}
	return t.(http.RoundTripper)
}

func (d dialect) newTransport() http.RoundTripper {
	if d.inline == "" {
		return AppTransport(d.protocol, d.hostname)
	}
	dial := func(ctx context.Context) (inline.Conn, error) {
		conn, err := appDialer.DialContext(ctx, "tcp", d.inline)
		if err != nil {
			return nil, err
		}
		return tcp.New(conn), nil
	}
	return &inline.Transport{Dial: dial, IdleTimeout: appIdleTimeout}
}

func (i *Instance) closeTransports() {
	for _, t := range i.transports.Range {
		switch t := t.(type) {
		case *inline.Transport:
			t.Close()
		case *http.Transport:
			t.CloseIdleConnections()
		}
	}
}

// AppTransport speaks a route's protocol to an instance. That is on this node's
// loopback, so its certificate, if it has one, proves nothing more.
func AppTransport(protocol, hostname string) *http.Transport {
	t := &http.Transport{DialContext: appDialer.DialContext, Protocols: new(http.Protocols),
		TLSClientConfig: &tls.Config{ServerName: hostname, InsecureSkipVerify: true}, TLSHandshakeTimeout: handshakeTimeout,
		MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: appIdleTimeout, DisableCompression: true}
	t.Protocols.SetHTTP1(protocol != spec.ProtocolH2C)
	t.Protocols.SetHTTP2(protocol == spec.ProtocolHTTPS)
	t.Protocols.SetUnencryptedHTTP2(protocol == spec.ProtocolH2C)
	return t
}
