package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// checkNames refuses hostnames that policy or the zone rule out.
func (f *Fleet) checkNames(def *spec.Service) error {
	for _, r := range def.Routes() {
		if spec.InDomain(r.Hostname, "node."+f.Zone) {
			return refusef("%s is in node.%s, which is for the nodes' own names", r.Hostname, f.Zone)
		}
		if spec.IsWildcard(r.Hostname) && spec.InDomain(r.Hostname, f.Zone) {
			return refusef("%s is in the internal zone %s, which has no wildcards", r.Hostname, f.Zone)
		}
		if r.From != nil && !r.Public && r.Hostname != "" && !spec.InDomain(r.Hostname, f.Zone) {
			return refusef("no service could call %s, which has from: they know only names in the internal zone %s", r.Hostname, f.Zone)
		}
		if !r.Public || r.Hostname == "" {
			continue
		}
		if r.Auth != nil && spec.InDomain(hostOfURL(r.Auth.Forward), f.Zone) {
			return refusef("edges cannot reach %s; in auth.forward, name that server by its public route", hostOfURL(r.Auth.Forward))
		}
		for _, name := range append([]string{r.Hostname}, r.RedirectFrom...) {
			if err := f.checkPublicName(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Fleet) checkPublicName(name string) error {
	if spec.InDomain(name, f.Zone) {
		return refusef("%s is in the internal zone %s, so it cannot be public", name, f.Zone)
	}
	allowed := f.AllowedDomains
	if len(allowed) > 0 && !slices.ContainsFunc(allowed, func(domain string) bool { return spec.InDomain(name, domain) }) {
		return refusef("%s is not in an allowed domain (%s); see the master's [edge] allowed_domains", name,
			strings.Join(allowed, ", "))
	}
	return nil
}

// checkOwners refuses claims that another than self has.
func (f *Fleet) checkOwners(mine claims, self string) error {
	owners := f.owners(mine, self)
	if len(owners) == 0 {
		return nil
	}
	claim := slices.Min(slices.Collect(maps.Keys(owners)))
	return subjects.Taken(claim, owners[claim])
}

// owners returns who else has each claim: a service, or "" for a manual route.
// Self is a service's name or, for a manual route, "route " and its key.
func (f *Fleet) owners(mine claims, self string) map[string]string {
	owners := map[string]string{}
	for _, term := range mine.rivals() {
		for _, other := range f.claimants.Get(term) {
			for _, t := range other.Claiming() {
				for _, claim := range mine.clashes(claimsOf(t.Workload)) {
					if other.Name != self {
						owners[claim] = other.Name
					}
				}
			}
		}
	}
	for _, r := range f.state.RoutesOf.Get("") {
		if r.Backend != nil && !r.Tombstone && RouteOwner(r.Route) != self {
			for _, claim := range mine.clashes(claimsOfRoute(r.Route)) {
				owners[claim] = ""
			}
		}
	}
	return owners
}

func claimsOfRoute(r subjects.Route) (c claims) {
	c.add(r, !r.Internal)
	return c
}

// claims are what a workload takes of the proxies, on its nodes and on the edges.
type claims struct {
	sites    []site
	ports    []int
	tcpPorts []int
	udpPorts []int
}

// A site is a hostname, or a path of one.
type site struct {
	hostname, path string
	// shares says that others may have other paths of the hostname. Only edges can lead each to another node.
	shares bool
}

// clash names what two sites both need, or is "".
func (s site) clash(other site) string {
	switch {
	case s.hostname != other.hostname:
		return ""
	case !s.shares || !other.shares:
		return s.hostname
	case strings.EqualFold(s.path, other.path):
		return s.hostname + s.path
	}
	return ""
}

func claimsOf(w subjects.Workload) claims {
	c := claims{sites: []site{{hostname: w.Definition.Name + "." + w.Zone}}} // it has that name with any routes, or none
	for _, r := range w.Definition.Routes() {
		route := w.NodeRoute(r)
		c.add(route, false)
		if spec.TakesPort(r.Mode) && spec.InDomain(route.Hostname, w.Zone) { // services call it by that name
			c.sites = append(c.sites, site{hostname: route.Hostname})
		}
	}
	for _, r := range w.PublicRoutes(nil) {
		c.add(r, true)
	}
	return c
}

func (c *claims) add(r subjects.Route, public bool) {
	switch {
	case r.NameOnly:
	case r.Mode == spec.ModeUDP:
		c.udpPorts = append(c.udpPorts, r.Port)
	case r.Mode == spec.ModeTCP:
		c.ports, c.tcpPorts = append(c.ports, r.Port), append(c.tcpPorts, r.Port)
	default:
		c.ports = append(c.ports, r.Port)
		c.sites = append(c.sites, site{r.Hostname, r.Path, public && r.Mode == spec.ModeL7})
	}
}

// withSharedPorts notes the internal tcp and udp routes whose port another service has.
// That one keeps the port on its nodes, so any number can have the same, each under its own name.
func (v View) withSharedPorts(w subjects.Workload) subjects.Workload {
	w = w.WithSharedPorts(nil)
	var shared []string
	for _, r := range w.Definition.Routes() {
		if r.Public || !spec.TakesPort(r.Mode) {
			continue
		}
		route := w.NodeRoute(r)
		var port claims
		port.add(route, false)
		if len(v.owners(port, v.Name)) > 0 {
			shared = append(shared, route.Key())
		}
	}
	return w.WithSharedPorts(shared)
}

// names lists what is taken whole.
func (c claims) names() []string { return c.clashes(c) }

// clashes names what both need.
func (c claims) clashes(other claims) (both []string) {
	for _, mine := range c.sites {
		for _, theirs := range other.sites {
			if name := mine.clash(theirs); name != "" {
				both = append(both, name)
			}
		}
	}
	for _, port := range c.ports {
		if slices.Contains(other.tcpPorts, port) || slices.Contains(c.tcpPorts, port) && slices.Contains(other.ports, port) {
			both = append(both, fmt.Sprintf("port %d", port))
		}
	}
	for _, port := range c.udpPorts {
		if slices.Contains(other.udpPorts, port) {
			both = append(both, fmt.Sprintf("port %d/udp", port))
		}
	}
	slices.Sort(both)
	return slices.Compact(both)
}

// claimTerms indexes a service, so that rivals finds it if it may clash.
func claimTerms(s state.Service) (terms []string) {
	for _, t := range s.Claiming() {
		terms = append(terms, claimsOf(t.Workload).terms("any ", "whole ")...)
	}
	return terms
}

func (c claims) rivals() []string { return c.terms("whole ", "any ") }

func (c claims) terms(forPort, forTCPPort string) []string {
	var terms []string
	for _, s := range c.sites {
		terms = append(terms, s.hostname)
	}
	for _, port := range c.ports {
		terms = append(terms, forPort+strconv.Itoa(port))
	}
	for _, port := range c.tcpPorts {
		terms = append(terms, forTCPPort+strconv.Itoa(port))
	}
	for _, port := range c.udpPorts {
		terms = append(terms, "udp "+strconv.Itoa(port))
	}
	return terms
}
