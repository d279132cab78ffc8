package proxy

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/metacircular/mcp/agent/internal/hop"
)

// A forwarder sends l7 requests on: to an instance here, or over a hop.
type forwarder struct {
	p       *Proxy
	reverse *httputil.ReverseProxy
	hops    *http.Transport
	// held counts the requests and connections that wait for an instance.
	held atomic.Int64
}

func newForwarder(p *Proxy) *forwarder {
	f := &forwarder{p: p}
	f.hops = &http.Transport{MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: hopIdleTimeout, DisableCompression: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			node, _, _ := strings.Cut(address, ":")
			ctx, cancel := context.WithTimeout(ctx, headerTimeout)
			defer cancel()
			conn, _, err := p.cfg.Network.Dial(ctx, node, hop.Header{Kind: hop.KindHTTP})
			return conn, err
		}}
	f.reverse = &httputil.ReverseProxy{Rewrite: rewrite, Transport: f, ModifyResponse: received, ErrorHandler: p.forwardFailed,
		BufferPool: new(bufferPool), ErrorLog: slog.NewLogLogger(p.cfg.Log.Handler(), slog.LevelDebug)}
	return f
}

func (f *forwarder) close() { f.hops.CloseIdleConnections() }

func (f *forwarder) serve(r *http.Request, x *exchange) {
	defer func() { x.lease.release() }()
	f.reverse.ServeHTTP(x.w, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x)))
}

// RoundTrip implements http.RoundTripper.
func (f *forwarder) RoundTrip(r *http.Request) (*http.Response, error) {
	x := exchangeOf(r)
	if b := x.entry.Backend; b != nil {
		r.URL.Scheme, r.URL.Host = "https", b.Address()
		return x.entry.backend.RoundTrip(r)
	}
	if len(x.entry.Nodes) == 0 {
		return f.toInstance(r, x, x.entry.key())
	}
	node := x.entry.Nodes[0]
	if node == f.p.cfg.Network.Self() {
		return f.toInstance(r, x, edgeKey(x.entry.Key()))
	}
	r.URL.Host = node
	r.Header.Set(headerRoute, x.entry.Key())
	return f.hops.RoundTrip(r)
}

func (f *forwarder) toInstance(r *http.Request, x *exchange, k key) (res *http.Response, err error) {
	if r.Body != nil {
		r.Body = io.NopCloser(r.Body) // a transport closes the body even if it could not connect
	}
	err = f.p.toInstance(r.Context(), k, func(e *entry, l *lease) (again bool, err error) {
		r.URL.Host = e.Addr
		if res, err = e.Instance.transport.RoundTrip(r); err == nil {
			x.lease = l
		}
		op, ok := errors.AsType[*net.OpError](err)
		return ok && op.Op == "dial", err
	})
	return res, err
}

// received looks at the app's reply before it goes back.
func received(res *http.Response) error {
	x := exchangeOf(res.Request)
	kind := res.Header["Content-Type"]
	if kind == nil {
		x.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	if x.lease != nil && (res.StatusCode == http.StatusSwitchingProtocols || kind != nil && strings.HasPrefix(kind[0], "text/event-stream")) {
		x.lease.stream.Store(true)
	}
	return nil
}

type bufferPool struct{ pool sync.Pool }

const bufferSize = 32 << 10

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
