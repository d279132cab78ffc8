package proxy

import (
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/signin"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A Route is something to serve. It leads to its Backend or Nodes if it has any, and else to an instance here.
type Route struct {
	subjects.Route
	// Public lets any client in, not only internal ones.
	Public bool
	// ForEdges offers the route to edges, by its key, and on no listener.
	ForEdges bool
	// ForCalls offers a tcp or udp route to services, by its hostname, and on no listener.
	ForCalls bool

	// Instance listens at Addr. With none, requests fail, or wait for one if AwaitInstance is set.
	Instance      *Instance
	Addr          string
	AwaitInstance bool
	// IsRelay says that it is another node's internal route, which this one passes its own containers on to.
	IsRelay bool
	// InsideOnly serves it only on the listeners of ServeInside.
	InsideOnly bool
	// Protocol and ProxyProtocol are what the instance speaks.
	Protocol      string
	ProxyProtocol bool
	// Secret is the value of the one that its sign-in needs. Without it nobody gets in.
	Secret []byte

	// The rest is filled in by Set, on a copy that then never changes.
	name    string // its Key
	hopName string // that and its Guards
	// graceUntil is when it stops taking an edge that has other guards.
	graceUntil  time.Time
	gate        signin.Gate
	gateProblem error
	chain       handler
	filters     []connFilter
	turn        *atomic.Uint64
	replaced    chan struct{}
	meter       *meter
	backend     *http.Transport // of a manual route; its idle connections time out
}

// prepare returns the copy of a route that goes in the table, in place of old, which may be nil. The caller has locked mu.
func (p *Proxy) prepare(r Route, old *Route) *Route {
	r.name, r.turn, r.replaced = r.Key(), new(atomic.Uint64), make(chan struct{})
	r.hopName, r.graceUntil = strings.TrimSpace(r.name+" "+r.Guards), graceAfter(old, &r)
	r.meter = p.retainMeter(r)
	p.openGate(&r, old)
	if r.Backend != nil {
		r.backend = p.backendTransport(*r.Backend)
	}
	r.chain, r.filters = p.chainFor(&r), p.filtersFor(&r)
	return &r
}

// A key finds a route: by listener, hostname and path, by listener alone for tcp and udp, or
// with port 0 by what edges and calls ask for.
type key struct {
	port       int
	name, path string
	// forEdges keeps the names that an edge states apart from all others.
	forEdges bool
}

// site returns the key that all paths of a hostname share.
func (k key) site() key { return key{port: k.port, name: k.name, forEdges: k.forEdges} }

func edgeKey(routeKey string) key { return key{name: routeKey, forEdges: true} }

func callKey(mode, hostname string, port int) key {
	return key{name: mode + " " + hostname + " " + strconv.Itoa(port)}
}

func udpKey(port int) key { return key{name: spec.ModeUDP + " " + strconv.Itoa(port)} }

func (r Route) key() key {
	switch {
	case r.ForCalls:
		return callKey(r.Mode, r.Hostname, r.Port)
	case r.ForEdges:
		return edgeKey(r.Key())
	case r.Mode == spec.ModeUDP:
		return udpKey(r.Port)
	case r.Mode == spec.ModeTCP:
		return key{port: r.Port}
	}
	return key{port: r.Port, name: r.Hostname, path: r.Path}
}
