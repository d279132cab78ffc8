package names

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	// deployPatience is all the time that a deploy gives the resolver, from its own start.
	deployPatience = 500 * time.Millisecond
	checkPage      = 256
	maxCNAMEs      = 16
)

// Check looks every public hostname up.
func (z *Zone) Check(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Lookup], error) {
	var routes []subjects.Route
	for _, r := range z.state.EdgeRoutes.All() {
		if !r.Tombstone && !r.Internal && r.Hostname > req.After {
			routes = append(routes, r.Route)
		}
	}
	var page subjects.Page[subjects.Lookup]
	routes = byHostname(routes)
	if len(routes) > checkPage {
		routes, page.Next = routes[:checkPage], routes[checkPage-1].Hostname
	}
	page.Items = z.lookUpAll(ctx, routes)
	return page, nil
}

// Warnings starts to look up a deploy's public hostnames, and returns a function that waits for what is wrong.
func (z *Zone) Warnings(ctx context.Context, routes []subjects.Route) func() []string {
	routes = slices.DeleteFunc(slices.Clone(routes), func(r subjects.Route) bool { return z.cfg.MakesRecords(r.Hostname) })
	if !z.cfg.Check || len(routes) == 0 {
		return func() []string { return nil }
	}
	ctx, cancel := context.WithCancel(ctx)
	patience, found := time.After(deployPatience), make(chan []subjects.Lookup, 1)
	go func() { found <- z.lookUpAll(ctx, byHostname(routes)) }() // it ends by its timeouts
	return func() (warnings []string) {
		defer cancel()
		if len(found) == 0 {
			select {
			case lookups := <-found:
				found <- lookups
			case <-patience:
				return []string{"public DNS has not answered yet; see mcp dns check"}
			}
		}
		for _, l := range <-found {
			if l.Problem != "" && len(l.Create) > 0 {
				warnings = append(warnings,
					fmt.Sprintf("%s %s; create the record %s", l.Hostname, l.Problem, strings.Join(l.Create, " or ")))
			} else if l.Problem != "" {
				warnings = append(warnings, l.Hostname+" "+l.Problem)
			}
		}
		return warnings
	}
}

func byHostname(routes []subjects.Route) []subjects.Route {
	routes = slices.DeleteFunc(slices.Clone(routes), func(r subjects.Route) bool { return r.Hostname == "" })
	slices.SortFunc(routes, func(a, b subjects.Route) int { return strings.Compare(a.Hostname, b.Hostname) })
	return slices.CompactFunc(routes, func(a, b subjects.Route) bool { return a.Hostname == b.Hostname })
}

func (z *Zone) lookUpAll(ctx context.Context, routes []subjects.Route) []subjects.Lookup {
	edges, lookups := z.awaitEdges(ctx), make([]subjects.Lookup, len(routes))
	var group errgroup.Group
	group.SetLimit(32)
	for i, r := range routes {
		group.Go(func() error {
			lookups[i] = z.lookUp(ctx, r, edgesFor(r, edges))
			return nil
		})
	}
	_ = group.Wait() // none fails
	return lookups
}

type edge struct {
	name string
	ips  []netip.Addr
}

// awaitEdges returns the edges once their hostnames have been looked up.
func (z *Zone) awaitEdges(ctx context.Context) []edge {
	z.edges() // starts the lookups
	z.hosts.await(ctx)
	return z.edges()
}

// edges takes an edge that states no public IP to be where its tunnels go.
func (z *Zone) edges() (all []edge) {
	for _, n := range z.state.Nodes.All() {
		if !n.ServesEdge() {
			continue
		}
		e := edge{n.Name, n.Registration.PublicIPs}
		for _, address := range z.fleet.TunnelOf(n) {
			if len(n.Registration.PublicIPs) == 0 {
				e.ips = append(e.ips, z.hosts.of(address)...)
			}
		}
		all = append(all, e)
	}
	return all
}

func (z *Zone) lookUp(ctx context.Context, r subjects.Route, edges []edge) subjects.Lookup {
	l := subjects.Lookup{Hostname: r.Hostname, Service: r.Service, IPs: []netip.Addr{}, Edges: []string{}}
	if spec.InDomain(r.Hostname, "localhost") { // it is loopback by definition
		l.IPs = append(l.IPs, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	} else {
		errA := z.follow(ctx, &l, dns.TypeA)
		errAAAA := z.follow(ctx, &l, dns.TypeAAAA) // what it finds is shown even if the other failed
		if err := cmp.Or(errA, errAAAA); err != nil {
			l.Problem = "could not be looked up: " + err.Error()
			return l
		}
	}
	var strays []string
	for _, ip := range l.IPs {
		if i := slices.IndexFunc(edges, func(e edge) bool { return slices.Contains(e.ips, ip) }); i >= 0 {
			l.Edges = insert(l.Edges, edges[i].name)
		} else {
			strays = append(strays, ip.String())
		}
	}
	switch {
	case len(l.IPs) == 0:
		l.Problem = "has no address"
	case len(strays) > 0:
		l.Problem = fmt.Sprintf("leads to %s, which is no edge's (an edge can state its [node] public_ips)",
			strings.Join(strays, " and "))
	}
	if len(l.Edges) == 0 {
		l.Create = suggest(r.Hostname, edges)
	}
	return l
}

// PublicAddresses returns where each public hostname should lead. It has no IPs while those of one of its edges are not known.
func (z *Zone) PublicAddresses(ctx context.Context) map[string][]netip.Addr {
	all, wanted := z.awaitEdges(ctx), map[string][]netip.Addr{}
	for _, r := range z.state.EdgeRoutes.All() {
		if r.Tombstone || r.Internal || r.Hostname == "" {
			continue
		}
		edges := edgesFor(r.Route, all)
		wanted[r.Hostname] = nil
		if !slices.ContainsFunc(edges, func(e edge) bool { return len(e.ips) == 0 }) {
			wanted[r.Hostname] = publicIPs(edges)
		}
	}
	return wanted
}

func edgesFor(r subjects.Route, all []edge) []edge {
	return slices.DeleteFunc(slices.Clone(all), func(e edge) bool { return r.On != "" && e.name != r.On })
}

// publicIPs leaves out private IPs if there is any other.
func publicIPs(edges []edge) (ips []netip.Addr) {
	for _, e := range edges {
		ips = append(ips, e.ips...)
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	ips = slices.Compact(ips)
	if public := slices.DeleteFunc(slices.Clone(ips), func(ip netip.Addr) bool { return ip.IsPrivate() || ip.IsLoopback() }); len(public) > 0 {
		return public
	}
	return ips
}

func suggest(hostname string, edges []edge) (records []string) {
	for _, ip := range publicIPs(edges) {
		records = insert(records, fmt.Sprintf("%s. 300 IN %s %s", hostname, kindOf(ip), ip))
	}
	return records
}

func kindOf(ip netip.Addr) string {
	if ip.Is4() {
		return "A"
	}
	return "AAAA"
}

// follow asks again where a resolver's answer stops at a CNAME.
func (z *Zone) follow(ctx context.Context, l *subjects.Lookup, kind uint16) error {
	var answer []dns.RR
	name, asked := dns.Fqdn(spec.SampleHostname(l.Hostname)), ""
	for l.CNAMEs = nil; len(l.CNAMEs) <= maxCNAMEs; {
		mine := slices.DeleteFunc(slices.Clone(answer), func(rr dns.RR) bool { return !strings.EqualFold(rr.Header().Name, name) })
		if len(mine) == 0 && asked != name {
			reply, err := z.exchange(ctx, name, kind)
			if err != nil {
				return err
			}
			answer, asked = reply.Answer, name
			continue
		}
		alias := ""
		for _, rr := range mine {
			if cname, ok := rr.(*dns.CNAME); ok {
				alias = cname.Target
			} else if ip, err := netip.ParseAddr(dns.Field(rr, 1)); err == nil && rr.Header().Rrtype == kind {
				l.IPs = append(l.IPs, ip)
			}
		}
		if alias == "" {
			return nil
		}
		name, l.CNAMEs = alias, append(l.CNAMEs, spec.NormalHostname(alias))
	}
	return errors.New("its CNAMEs lead in a circle, or through too many names")
}

func (z *Zone) exchange(ctx context.Context, name string, kind uint16) (*dns.Msg, error) {
	servers := z.cfg.Resolvers
	if len(servers) == 0 {
		system, err := dns.ClientConfigFromFile("/etc/resolv.conf")
		if err != nil {
			return nil, err
		}
		for _, server := range system.Servers {
			servers = append(servers, net.JoinHostPort(server, system.Port))
		}
	}
	query := new(dns.Msg).SetQuestion(name, kind).SetEdns0(ednsSize, false)
	reply, _, err := bus.First(ctx, servers, func(ctx context.Context, server string) (*dns.Msg, error) {
		reply, _, err := (&dns.Client{Timeout: bus.AddressTimeout}).ExchangeContext(ctx, query, server)
		if err == nil && reply.Truncated {
			reply, _, err = (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, query, server)
		}
		if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
			err = errors.New("it answered " + dns.RcodeToString[reply.Rcode])
		}
		return reply, err
	})
	return reply, err
}
