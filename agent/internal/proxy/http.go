package proxy

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strings"
	"time"

	"github.com/metacircular/mcp/subjects/spec"
)

// An exchange is one request on its way through.
type exchange struct {
	entry *entry
	w     http.ResponseWriter
	// client is zero on a hop, where the edge has set the forwarding headers.
	client       netip.Addr
	began        time.Time
	lease        *lease
	body         *body
	http1, hurry bool
}

type exchangeKey struct{}

func exchangeOf(r *http.Request) *exchange { return r.Context().Value(exchangeKey{}).(*exchange) }

// serveClient routes a request by its own authority, whatever name the connection was made for.
func (p *Proxy) serveClient(w http.ResponseWriter, r *http.Request) {
	conn := clientOf(r.Context().Value(connKey{}).(net.Conn))
	if p.yielded.Load() && r.Header["Upgrade"] == nil { // with HTTP/2 this sends GOAWAY
		w.Header().Set("Connection", "close")
	}
	if r.TLS == nil && r.ProtoMajor == 1 {
		p.servePlain(w, r, conn)
		return
	}
	if r.ProtoMajor > 1 { // each can cost a connection to the app
		p.seat(conn)
		defer p.seats.leave(conn)
	}
	e := p.visible(key{conn.port, hostOf(r)}, conn)
	if e == nil || e.Mode != spec.ModeL7 {
		p.fail(w, r, http.StatusMisdirectedRequest, errors.New("no l7 route of that name is open to this client"))
		return
	}
	if e.AccessLog {
		recorded := &recorder{ResponseWriter: w}
		defer p.logRequest(recorded, r, conn.client.Addr(), time.Now())
		w = recorded
	}
	if _, port, _ := net.SplitHostPort(r.Host); e.RedirectTo != "" {
		redirect(w, r, net.JoinHostPort(e.RedirectTo, cmp.Or(port, "443")))
		return
	}
	p.forward(r, &exchange{entry: e, w: w, client: conn.client.Addr(), began: time.Now()})
}

// serveEdge serves a request that came over a hop. Only public routes are offered there.
func (p *Proxy) serveEdge(w http.ResponseWriter, r *http.Request) {
	e := p.lookup(edgeKey(r.Header.Get(headerRoute)))
	if e == nil || e.Mode != spec.ModeL7 {
		tellEdge(w, errNoRoute)
		return
	}
	p.forward(r, &exchange{entry: e, w: w, hurry: r.Header[headerHurry] != nil})
}

func hostOf(r *http.Request) string {
	host, _, _ := strings.Cut(r.Host, ":") // no route is named by an IPv6 address
	return spec.NormalHostname(host)
}

// rewrite tells the app who the client is, and drops what the client claimed about that.
func rewrite(r *httputil.ProxyRequest) {
	x := exchangeOf(r.In)
	r.Out.URL.RawQuery, r.Out.Trailer = r.In.URL.RawQuery, r.In.Trailer // those are filled in as the body ends
	delete(r.Out.Header, headerRoute)
	delete(r.Out.Header, headerHurry)
	if strings.Contains(strings.ToLower(r.Out.Header.Get("Upgrade")), "h2c") { // later requests would pass unseen
		delete(r.Out.Header, "Upgrade")
		delete(r.Out.Header, "Connection")
	}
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
