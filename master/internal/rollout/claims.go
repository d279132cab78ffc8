package rollout

import (
	"fmt"
	"slices"
	"strings"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// checkNames refuses hostnames that policy or the zone rule out.
func checkNames(def *spec.Service, zone string, allowed []string) error {
	for _, r := range def.Routes() {
		if spec.InDomain(r.Hostname, "node."+zone) {
			return fmt.Errorf("%s is in node.%s, which is for the nodes' own names", r.Hostname, zone)
		}
		if !r.Public || r.Hostname == "" {
			continue
		}
		for _, name := range append([]string{r.Hostname}, r.RedirectFrom...) {
			if err := checkPublicName(name, zone, allowed); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkPublicName(name, zone string, allowed []string) error {
	if spec.InDomain(name, zone) {
		return fmt.Errorf("%s is in the internal zone %s, so it cannot be public", name, zone)
	}
	if len(allowed) > 0 && !slices.ContainsFunc(allowed, func(domain string) bool { return spec.InDomain(name, domain) }) {
		return fmt.Errorf("%s is not in an allowed domain (%s); see the master's [edge] allowed_domains", name, strings.Join(allowed, ", "))
	}
	return nil
}

// checkOwners refuses a hostname or tcp port that another service has.
func checkOwners(w subjects.Workload, others []state.Service) error {
	mine := claimsOf(w)
	for _, other := range others {
		for _, t := range other.Targets() {
			if what := mine.clash(claimsOf(t.Workload)); what != "" {
				return fmt.Errorf("%s belongs to the service %s; undeploy that first, or choose another", what, other.Name)
			}
		}
	}
	return nil
}

// claims are what a workload takes of the proxies, on its nodes and on the edges.
type claims struct {
	hostnames []string
	ports     []int
	tcpPorts  []int
}

func claimsOf(w subjects.Workload) claims {
	var c claims
	for _, r := range w.Definition.Routes() {
		c.add(w.NodeRoute(r))
		if r.Public {
			c.add(subjects.EdgeRoute(w.Definition.Name, r))
		}
	}
	return c
}

func (c *claims) add(r subjects.Route) {
	c.ports = append(c.ports, r.Port)
	if r.Mode == spec.ModeTCP {
		c.tcpPorts = append(c.tcpPorts, r.Port)
	} else {
		c.hostnames = append(c.hostnames, r.Hostname)
	}
}

// clash names something that both need, if there is anything.
func (c claims) clash(other claims) string {
	for _, name := range c.hostnames {
		if slices.Contains(other.hostnames, name) {
			return "the hostname " + name
		}
	}
	for _, port := range c.ports {
		if slices.Contains(other.tcpPorts, port) || slices.Contains(c.tcpPorts, port) && slices.Contains(other.ports, port) {
			return fmt.Sprintf("port %d, which a tcp route takes whole,", port)
		}
	}
	return ""
}
