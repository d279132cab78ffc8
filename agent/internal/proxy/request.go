package proxy

import (
	"errors"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"github.com/metacircular/mcp/agent/internal/paths"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// An exchange is one request on its way through.
type exchange struct {
	route *Route
	w     http.ResponseWriter
	// client is zero on a hop, where the edge has set the forwarding headers.
	client        netip.Addr
	began         time.Time
	lease         *lease
	body          *body
	http1, noWait bool
	// waiting says that the meter has it as waiting for a reply.
	waiting bool
}

// count notes how the wait for a reply has ended. Only the proxy that the client reached does, and only once.
func (x *exchange) count(how outcome) {
	if x.waiting {
		x.waiting = false
		x.route.meter.waiting.Add(-1)
		x.route.meter.count(x.began, how)
	}
}

// serveClient routes a request by its own authority, whatever name the connection was made for, and by its path.
// It gives the request to that route's chain.
func (p *Proxy) serveClient(w http.ResponseWriter, r *http.Request) {
	conn := clientOf(r.Context().Value(connKey{}).(net.Conn))
	if p.yielded.Load() && r.Header["Upgrade"] == nil { // with HTTP/2 this sends GOAWAY
		w.Header().Set("Connection", "close")
	}
	if bad := checkRequest(r); bad != nil {
		p.strays.refuse(subjects.Refusals{Malformed: 1})
		p.refuse(w, r, conn.client.Addr(), bad.status, bad)
		return
	}
	if r.TLS == nil && r.ProtoMajor == 1 {
		p.servePlain(w, r, conn)
		return
	}
	if r.ProtoMajor > 1 { // each can cost a connection to the app
		p.countConn(conn)
		defer p.limiter.remove(conn)
	}

	client := p.clientBehind(conn, r)
	route, refusal := p.routeFor(r, conn, client)
	if refusal == nil {
		route.chain(w, r, client)
		return
	}
	if route != nil {
		route.meter.refuse(subjects.Refusals{Path: 1})
	} else {
		p.strays.refuse(subjects.Refusals{NoRoute: 1})
	}
	p.refuse(w, r, client, refusal.status, refusal)
}

var errNoSite = &failure{http.StatusMisdirectedRequest, true, errors.New("no l7 route of that name is open to this client")}

// routeFor is site.match for the site that a request names.
func (p *Proxy) routeFor(r *http.Request, conn *clientConn, client netip.Addr) (*Route, *failure) {
	s := p.visibleSite(conn.port, hostOf(r), conn)
	if s == nil || s.first.Mode != spec.ModeL7 {
		return nil, errNoSite
	}
	if !s.first.Public && client != conn.client.Addr() && !p.isInternal(client) { // only the load balancer is internal
		return nil, errNoSite
	}
	if s.dependsOnPath {
		maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return replacesPath.MatchString(name) })
	}
	return s.match(paths.Raw(r.URL))
}

// replacesPath matches the headers that some frameworks go by in place of the path.
var replacesPath = regexp.MustCompile(`^X[-_](?i:(original|rewrite)[-_]url)$`)

// serveEdge serves a request that came over a hop. Only public routes are offered there,
// and the edge has applied their rules.
func (p *Proxy) serveEdge(w http.ResponseWriter, r *http.Request) {
	name, guards, _ := strings.Cut(r.Header.Get(headerRoute), " ")
	route := p.lookup(edgeKey(name))
	switch {
	case route == nil || route.Mode != spec.ModeL7:
		tellEdge(w, errNoRoute)
	case !route.trusts(guards):
		tellEdge(w, errStaleEdge)
	default:
		p.forward(r, &exchange{route: route, w: w, noWait: r.Header[headerNoWait] != nil})
	}
}

func hostOf(r *http.Request) string {
	host, _, _ := strings.Cut(r.Host, ":") // no route is named by an IPv6 address
	return spec.NormalHostname(host)
}
