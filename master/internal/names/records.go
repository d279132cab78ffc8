package names

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// nameServer is the master's own name. No node can have it.
func (z *Zone) nameServer() string { return z.nodeName(subjects.Master) }

func (z *Zone) nodeName(node string) string { return node + ".node." + z.cfg.Zone }

// noRoute goes with a name that is there whatever routes it has.
var noRoute subjects.Route

// A draft is a zone that is being derived.
type draft struct {
	zone    string
	records map[string]subjects.Record
	// nodeIPs are by node, and placed has all of a service's nodes.
	nodeIPs map[string][]netip.Addr
	placed  map[string][]string
	// hasNodePort says of each name with routes whether any of them is on a port of its nodes.
	hasNodePort map[string]bool
}

// records derives the zone.
func (z *Zone) records() map[string]subjects.Record {
	d := &draft{
		zone:        z.cfg.Zone,
		records:     make(map[string]subjects.Record, len(z.current.Load().records)),
		nodeIPs:     map[string][]netip.Addr{subjects.Master: z.hosts.best(z.cfg.Masters)},
		placed:      map[string][]string{},
		hasNodePort: map[string]bool{},
	}
	d.add(z.nameServer(), "", subjects.Master, noRoute, true)
	for _, n := range z.state.Nodes.All() {
		if n.Registration != nil {
			d.nodeIPs[n.Name] = z.hosts.best(n.Addresses())
			d.add(z.nodeName(n.Name), "", n.Name, noRoute, true)
			z.addObserved(d, n.Name)
		}
	}
	for _, s := range z.state.Services.All() {
		d.addDecided(s)
	}
	for _, r := range z.state.EdgeRoutes.All() {
		if r.Internal && !r.Tombstone {
			d.add(r.Hostname, "", r.On, r.Route, z.fleet.Presence(r.On).Connected())
		}
	}
	return d.finish()
}

// addObserved adds what a node reports.
func (z *Zone) addObserved(d *draft, node string) {
	p := z.fleet.Presence(node)
	for service, o := range p.Services {
		record, _ := z.state.Services.Get(service)
		assigned := slices.ContainsFunc(record.Targets(), func(t *state.Target) bool { return slices.Contains(t.Nodes, node) })
		if o.Tombstone || len(o.Instances) == 0 || !assigned && !z.state.IsHeld(node, o.Head) {
			continue
		}
		ready := o.Ready && p.Connected()
		d.add(service+"."+d.zone, service, node, noRoute, ready)
		for _, r := range o.Routes {
			// A node vouches only for names that are its service's.
			if r.Hostname == service+"."+d.zone || z.grants(service, r.Hostname) {
				d.add(r.Hostname, service, node, r.Route, ready)
			}
		}
		if len(record.Targets()) == 0 { // else only the store says where it may call from
			d.placed[service] = insert(d.placed[service], node)
		}
	}
}

// addDecided adds what the store has of a service. Its jobs and instances call others before it is ready.
func (d *draft) addDecided(s state.Service) {
	for _, t := range s.Targets() {
		for _, node := range t.Nodes {
			d.placed[s.Name] = insert(d.placed[s.Name], node)
		}
	}
	if s.Transfer != nil {
		d.placed[s.Name] = insert(d.placed[s.Name], s.Transfer.To)
	}
	shown := cmp.Or(s.Running(), s.Next)
	if shown == nil {
		return
	}
	for _, node := range shown.Nodes {
		d.add(s.Name+"."+d.zone, s.Name, node, noRoute, false)
		for _, r := range shown.Definition.Routes() {
			route := shown.NodeRoute(r)
			d.add(route.Hostname, s.Name, node, route, false)
		}
	}
}

func (d *draft) add(name, service, node string, route subjects.Route, ready bool) {
	if !spec.InDomain(name, d.zone) {
		return
	}
	r := d.records[name]
	if ready && !r.Ready {
		r.Nodes = nil
	}
	r.Name, r.Service = name, service
	if ready || !r.Ready {
		r.Nodes, r.Ready = insert(r.Nodes, node), ready
	}
	switch {
	case route.Mode == spec.ModeTCP:
		r.TCPPorts = insert(r.TCPPorts, route.Port)
	case route.Mode == spec.ModeUDP:
		r.UDPPorts = insert(r.UDPPorts, route.Port)
	case route.Port != 0:
		r.Ports = insert(r.Ports, route.Port)
	}
	for _, caller := range route.From {
		r.From = insert(r.From, caller)
	}
	if route.Port != 0 {
		d.hasNodePort[name] = d.hasNodePort[name] || !route.NameOnly
	}
	d.records[name] = r
}

func (d *draft) finish() map[string]subjects.Record {
	for name, r := range d.records {
		r.IPs = []netip.Addr{}
		hasNodePort, hasRoutes := d.hasNodePort[name]
		r.NameOnly = hasRoutes && !hasNodePort
		if !r.NameOnly { // else the node's IP could only lead a client to another service
			for _, node := range r.Nodes {
				r.IPs = append(r.IPs, d.nodeIPs[node]...)
			}
		}
		slices.SortFunc(r.IPs, netip.Addr.Compare)
		r.IPs = slices.Compact(r.IPs)
		if name == r.Service+"."+d.zone {
			r.Standby = slices.DeleteFunc(d.placed[r.Service], func(node string) bool { return slices.Contains(r.Nodes, node) })
		}
		d.records[name] = r
	}
	return d.records
}

func (z *Zone) grants(service, hostname string) bool {
	record, _ := z.state.Services.Get(service)
	return slices.ContainsFunc(record.Targets(), func(t *state.Target) bool {
		return slices.ContainsFunc(t.Definition.Routes(), func(r spec.Route) bool { return r.Hostname == hostname })
	})
}

func insert[T cmp.Ordered](sorted []T, v T) []T {
	if i, found := slices.BinarySearch(sorted, v); !found {
		return slices.Insert(sorted, i, v)
	}
	return sorted
}
