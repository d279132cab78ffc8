package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/metacircular/mcp/agent/internal/inline"
)

// The headers between an edge and a node. Neither a client nor an app can set them.
const (
	headerRoute = "Mcp-Route" // the key of the route that the edge matched, and after a space its Guards
	// headerNoWait asks the node to refuse and not wait, since another is ready.
	headerNoWait = "Mcp-Hurry" // the name that the first release knows
	// headerFailure marks a reply as the node's own, with the cause in its body.
	headerFailure = "Mcp-Failure"
	undelivered   = "undelivered" // its value if nothing reached the app
)

// forward sends a request on: to an instance here, over a hop, or to a manual route's backend.
func (p *Proxy) forward(r *http.Request, x *exchange) {
	defer func() { x.lease.release() }()
	if x.client.IsValid() {
		x.waiting = true
		x.route.meter.waiting.Add(1)
		defer x.count(abandoned) // unless it has been counted
	}
	var err error
	if x.body, err = newBody(r); err != nil {
		p.refuse(x.w, r, x.client, http.StatusBadRequest, fmt.Errorf("read the body: %w", err))
		return
	}
	x.http1 = r.ProtoMajor == 1
	if r.Header["Upgrade"] != nil {
		p.upgrade(r, x)
	} else {
		p.relay(r, x)
	}
}

// upgrade forwards a request that may turn its connection into something else, such as a WebSocket.
func (p *Proxy) upgrade(r *http.Request, x *exchange) {
	reverse := httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { x.rewrite(r.In, r.Out) },
		Transport:      roundTripper(func(r *http.Request) (*http.Response, error) { return p.roundTrip(r, x) }),
		ModifyResponse: x.received,
		ErrorHandler:   func(_ http.ResponseWriter, r *http.Request, err error) { p.forwardFailed(r, x, err) },
		FlushInterval:  -1,
		ErrorLog:       slog.NewLogLogger(p.cfg.Log.Handler(), slog.LevelDebug),
	}
	reverse.ServeHTTP(x.w, r)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (p *Proxy) roundTrip(r *http.Request, x *exchange) (res *http.Response, err error) {
	if b := x.route.Backend; b != nil {
		x.body.attach(r)
		r.URL.Scheme, r.URL.Host = "https", b.Address()
		return x.route.backend.RoundTrip(r)
	}
	if len(x.route.Nodes) == 0 {
		return p.toApp(r, x, x.route.key(), x.noWait)
	}
	// One repeat covers a node that fails, and keeps a request that crashes the app from visiting every replica.
	mayRepeat := x.body.replayable() && inline.IsSafe(r)
	var attempt *http.Request
	err = p.balance(r.Context(), x.route, func(up upstream) (again bool, err error) {
		if attempt == nil {
			attempt = r
		} else { // a transport may still be reading the last one
			attempt = r.Clone(r.Context())
			attempt.Trailer = r.Trailer
			dropHopHeaders(attempt.Header)
		}
		if up.link == nil {
			res, err = p.toApp(attempt, x, edgeKey(x.route.name), !up.last)
		} else {
			res, err = overHop(attempt, x, up, mayRepeat)
		}
		if x.body.wasTooLong() {
			return false, err
		}
		if err == nil || isUndelivered(err) {
			return x.body.unspent(), err
		}
		again, mayRepeat = mayRepeat, false
		return again, err
	})
	return res, err
}

func dropHopHeaders(header http.Header) {
	delete(header, headerRoute)
	delete(header, headerNoWait)
}

func overHop(r *http.Request, x *exchange, up upstream, mayRepeat bool) (*http.Response, error) {
	x.body.attach(r)
	r.URL.Scheme, r.URL.Host = "http", up.link.Path.To
	r.Header[headerRoute] = []string{x.route.hopName}
	if !up.last && x.body.replayable() {
		r.Header[headerNoWait] = []string{"1"}
	}
	if !up.last && mayRepeat { // it need not wait to see whether a silent node returns
		ctx, cancel := context.WithCancel(r.Context())
		defer context.AfterFunc(up.link.Context(), cancel)()
		r = r.WithContext(ctx)
	}
	res, err := up.link.RoundTrip(r)
	if err != nil || res.Header[headerFailure] == nil {
		return res, err
	}
	defer res.Body.Close()
	cause, _ := io.ReadAll(io.LimitReader(res.Body, 1024)) // the status says enough without it
	return nil, &failure{res.StatusCode, res.Header.Get(headerFailure) == undelivered,
		fmt.Errorf("node %s: %s", up.link.Path.To, bytes.TrimSpace(cause))}
}

// received looks at the app's reply before it goes back.
func (x *exchange) received(res *http.Response) error {
	if x.body.wasTooLong() { // this is only what the app says of a body that broke off
		return errors.New("the body is too long")
	}
	x.count(failedIf(res.StatusCode >= http.StatusInternalServerError))
	kind := res.Header["Content-Type"]
	if kind == nil {
		x.w.Header()["Content-Type"] = nil // or net/http would guess one
	}
	is := func(prefix string) bool { return kind != nil && strings.HasPrefix(kind[0], prefix) }
	if x.lease != nil && (res.StatusCode == http.StatusSwitchingProtocols || is("text/event-stream")) {
		x.lease.stream.Store(true)
	}
	if res.ContentLength > 0 && (len(res.Trailer) > 0 || is("application/grpc")) { // HTTP/1.1 has trailers only after chunks
		delete(res.Header, "Content-Length")
	}
	if x.body.unfinished() && res.StatusCode != http.StatusSwitchingProtocols {
		// If the connection is to be used again, net/http discards the rest of a body as soon as the reply starts.
		res.Body = (lateCloser{res.Body})
		if x.http1 {
			x.w.Header().Set("Connection", "close")
		}
	}
	return nil
}
