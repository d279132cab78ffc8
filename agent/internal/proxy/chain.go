package proxy

import (
	"net/http"
	"net/netip"
	"slices"
	"time"
)

// rules are what a route can ask for, in the order in which a request meets them.
//
// They run once for each request, on the proxy that the client's connection ends at: an edge, or the service's own
// node if the client came by its listener, by an internal name or through a relay. What an edge sends on has passed them.
var rules = []rule{
	{request: accessLog},
	{request: setHeaders},
	{request: checkCallers},
	{request: allowRequests, connection: allowConnections},
	{request: limitRequests, connection: limitConnections},
	{request: redirectToOtherName},
	{request: maintenancePage, connection: closeForMaintenance},
	{request: limitBody},
	{request: dropClaimedIdentity},
	{request: signIn},
	{request: compress},
}

// A rule is set up when a route is set, so one that the route does not use costs its traffic nothing.
type rule struct {
	// request puts a handler before next, or returns next if the route does not use the rule.
	request func(p *Proxy, route *Route, next handler) handler
	// connection is for the clients of l4 and tcp routes. It returns nil if the route does not use the rule.
	connection func(p *Proxy, route *Route) connFilter
}

// A handler answers a request for one route, or passes it to the next.
type handler func(w http.ResponseWriter, r *http.Request, client netip.Addr)

// A connFilter reports whether a client's connection may go on.
type connFilter func(client netip.Addr) bool

// chainFor returns the handlers of a route's rules, which end by forwarding the request.
func (p *Proxy) chainFor(route *Route) handler {
	chain := func(w http.ResponseWriter, r *http.Request, client netip.Addr) {
		p.forward(r, &exchange{route: route, w: w, client: client, began: time.Now()})
	}
	for _, rule := range slices.Backward(p.rules) {
		if rule.request != nil {
			chain = rule.request(p, route, chain)
		}
	}
	return chain
}

func (p *Proxy) filtersFor(route *Route) []connFilter {
	var filters []connFilter
	for _, rule := range p.rules {
		if rule.connection == nil {
			continue
		}
		if filter := rule.connection(p, route); filter != nil {
			filters = append(filters, filter)
		}
	}
	return filters
}

func (r *Route) acceptsConn(client netip.Addr) bool {
	for _, accepts := range r.filters {
		if !accepts(client) {
			return false
		}
	}
	return true
}
