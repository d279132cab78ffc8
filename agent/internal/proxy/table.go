package proxy

import (
	"slices"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects/spec"
)

// Set replaces an owner's routes in one step. Of two with one key, a public one
// wins, and then the earlier in the list. A route whose port cannot be opened
// is set all the same: Status says why, and the next Set tries the port again.
func (p *Proxy) Set(owner string, routes []Route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	replaced := map[key]*Route{}
	for _, old := range slices.Backward(p.owners[owner]) {
		replaced[old.key()] = old
	}
	var added []*Route
	for _, r := range routes {
		route, k := p.prepare(r, replaced[r.key()]), r.key().site()
		added = append(added, route)
		p.table[k] = append(p.table[k], route)
		p.needs(route, p.retain, p.cfg.Network.Need)
	}
	for _, old := range p.owners[owner] {
		k := old.key().site()
		p.table[k] = slices.DeleteFunc(p.table[k], func(r *Route) bool { return r == old })
		close(old.replaced)
		p.releaseMeter(old)
		p.needs(old, p.release, p.cfg.Network.Release)
	}
	for _, route := range slices.Concat(added, p.owners[owner]) {
		p.rebuildSite(route.key().site())
		if route.ForEdges {
			p.cfg.Network.Offer(route.name, stateOf(p.table[route.key()]))
		}
	}
	p.callees += countCallees(added) - countCallees(p.owners[owner])
	p.cfg.Network.TakeCalls(p.callees > 0)
	p.owners[owner] = added
	if len(added) == 0 {
		delete(p.owners, owner)
	}
}

// countCallees counts the routes that other nodes may call.
func countCallees(routes []*Route) (n int) {
	for _, r := range routes {
		if !r.Public && !r.IsRelay {
			n++
		}
	}
	return n
}

func (p *Proxy) rebuildSite(k key) {
	if routes := p.table[k]; len(routes) == 0 {
		delete(p.table, k)
		delete(p.sites, k)
	} else if k.port != 0 {
		p.sites[k] = newSite(routes)
	}
}

// needs names the ports and the other nodes that a route uses.
func (p *Proxy) needs(route *Route, port func(portID), node func(string)) {
	if !route.ForEdges && !route.ForCalls && !route.InsideOnly {
		port(portOf(route.Route))
	}
	if route.Public && route.Mode != spec.ModeUDP && (route.Port == spec.HTTPSPort || route.Mode == spec.ModeL7) {
		port(portID{number: httpPort})
	}
	for _, name := range route.Nodes {
		if name != p.cfg.Network.Self() {
			node(name)
		}
	}
}

// state says how this node stands to a public route.
func (p *Proxy) state(routeKey string) hop.State {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return stateOf(p.table[edgeKey(routeKey)])
}

func stateOf(found []*Route) hop.State {
	switch {
	case len(found) == 0:
		return hop.Absent
	case found[0].Instance == nil:
		return hop.Offered
	}
	return hop.Ready
}

func (p *Proxy) lookup(k key) *Route {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.find(k)
}

// find is lookup for a caller that has locked mu.
func (p *Proxy) find(k key) *Route {
	if k.port == 0 {
		return best(p.table[k])
	}
	s := p.sites[k.site()]
	if s == nil {
		return nil
	}
	for _, place := range s.places {
		if place.path == k.path {
			return place.route
		}
	}
	return nil
}

// best returns the route that wins among some with one key, or nil.
func best(routes []*Route) (found *Route) {
	for _, route := range routes {
		if found == nil || route.Public && !found.Public || found.IsRelay {
			found = route
		}
	}
	return found
}

// visibleSite returns the site of a hostname, or else of a wildcard over it, but only one that a client may use.
// To any other client an internal route is the same as none.
func (p *Proxy) visibleSite(port int, hostname string, c *clientConn) *site {
	if s := p.site(port, hostname); s != nil && p.admits(s.first, c) {
		return s
	}
	if s := p.site(port, spec.WildcardOver(hostname)); s != nil && p.admits(s.first, c) && hostname[0] != '.' {
		return s
	}
	return nil
}

func (p *Proxy) site(port int, hostname string) *site {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.sites[key{port: port, name: hostname}]
}

// visible returns the first route of a visibleSite, or nil. A tcp route has no hostname there.
func (p *Proxy) visible(port int, hostname string, c *clientConn) *Route {
	if s := p.visibleSite(port, hostname, c); s != nil {
		return s.first
	}
	return nil
}

func (p *Proxy) admits(route *Route, c *clientConn) bool {
	switch {
	case c.isCall:
		return !route.IsRelay
	case route.Public || c.inside:
		return true
	case route.InsideOnly:
		return false
	}
	return p.isInternal(c.client.Addr())
}
