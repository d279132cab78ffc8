package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"

	"github.com/nats-io/nuid"

	"github.com/metacircular/mcp/subjects/spec"
)

// headerRoute names, on a hop, the route that the edge matched.
const headerRoute = "Mcp-Route"

// An exchange is one request on its way through.
type exchange struct {
	entry *entry
	w     http.ResponseWriter
	// client is zero on a hop, where the edge has set the forwarding headers.
	client netip.Addr
	lease  *lease
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

// serveClient routes a request by its own authority, whatever name the connection was made for.
func (p *Proxy) serveClient(w http.ResponseWriter, r *http.Request) {
	conn := clientOf(r.Context().Value(connKey{}).(net.Conn))
	e := p.visible(key{conn.port, hostOf(r)}, conn.client.Addr())
	if e == nil || e.Mode != spec.ModeL7 {
		p.fail(w, r, http.StatusMisdirectedRequest, errors.New("no l7 route of that name is open to this client"))
		return
	}
	p.forward.serve(r, &exchange{entry: e, w: w, client: conn.client.Addr()})
}

// serveEdge serves a request that came over a hop. Only public routes are offered there.
func (p *Proxy) serveEdge(w http.ResponseWriter, r *http.Request) {
	e := p.lookup(edgeKey(r.Header.Get(headerRoute)))
	if e == nil || e.Mode != spec.ModeL7 {
		p.fail(w, r, http.StatusServiceUnavailable, errNoRoute)
		return
	}
	p.forward.serve(r, &exchange{entry: e, w: w})
}

func hostOf(r *http.Request) string {
	host, _, _ := strings.Cut(r.Host, ":") // no route is named by an IPv6 address
	return spec.NormalHostname(host)
}

// rewrite tells the app who the client is, and drops what the client claimed about that.
func rewrite(r *httputil.ProxyRequest) {
	x := exchangeOf(r.In)
	r.Out.URL.Scheme, r.Out.URL.RawQuery = "http", r.In.URL.RawQuery
	r.Out.Header.Del(headerRoute)
	if !x.client.IsValid() {
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			r.Out.Header[name] = r.In.Header[name]
		}
		return
	}
	for name := range r.Out.Header {
		// Many frameworks read '_' in a header's name as '-'.
		if name[0] == 'X' {
			if plain := strings.ToLower(strings.ReplaceAll(name, "_", "-")); strings.HasPrefix(plain, "x-forwarded-") || plain == "x-real-ip" {
				delete(r.Out.Header, name)
			}
		}
	}
	client := []string{x.client.String()}
	r.Out.Header["X-Forwarded-For"], r.Out.Header["X-Real-Ip"] = client, client
	r.Out.Header["X-Forwarded-Host"], r.Out.Header["X-Forwarded-Proto"] = []string{r.In.Host}, []string{"https"}
}

func (p *Proxy) forwardFailed(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusBadGateway
	switch timeout, _ := errors.AsType[net.Error](err); {
	case errors.Is(r.Context().Err(), context.Canceled):
		p.cfg.Log.Debug("the client left", "host", r.Host, "err", err)
		panic(http.ErrAbortHandler) // else a client that only half-closed would read an empty 200
	case errors.Is(err, errNoRoute), errors.Is(err, errNoInstance):
		status = http.StatusServiceUnavailable
	case timeout != nil && timeout.Timeout():
		status = http.StatusGatewayTimeout
	}
	p.fail(w, r, status, err)
}

// fail gives the client a plain page and an id, and logs the cause under that id.
func (p *Proxy) fail(w http.ResponseWriter, r *http.Request, status int, cause error) {
	id := nuid.Next()
	p.cfg.Log.Warn("could not serve a request", "request_id", id, "status", status, "host", r.Host, "err", cause)
	w.Header().Set("X-Request-Id", id)
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, fmt.Sprintf("%d %s\nrequest id: %s", status, http.StatusText(status), id), status)
}
