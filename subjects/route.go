package subjects

import (
	"slices"
	"strconv"

	"github.com/metacircular/mcp/subjects/spec"
)

// A Route is where a proxy listens and where it sends what arrives.
type Route struct {
	Hostname string `json:"hostname"`
	Port     int    `json:"port"`
	Mode     string `json:"mode"`
	Service  string `json:"service,omitempty"`
	// Nodes run the service.
	Nodes []string `json:"nodes,omitempty"`
}

// Key names the route: its hostname, with "_PORT" unless that is 443, or
// "tcp_PORT". Two routes with one key cannot be served together.
func (r Route) Key() string {
	switch {
	case r.Mode == spec.ModeTCP:
		return "tcp_" + strconv.Itoa(r.Port)
	case r.Port == spec.HTTPSPort:
		return r.Hostname
	}
	return r.Hostname + "_" + strconv.Itoa(r.Port)
}

// CertificateNames returns the hostnames for which a node that serves the route ends TLS.
func (r Route) CertificateNames() []string {
	if r.Mode != spec.ModeL7 {
		return nil
	}
	return []string{r.Hostname}
}

// EdgeRoute returns the route that edges serve for a service's public route.
func EdgeRoute(service string, r spec.Route) Route {
	return Route{Hostname: r.Hostname, Port: r.EdgePort(), Mode: r.Mode, Service: service}
}

// NodeRoute returns the route that the service's own node serves. A public
// route has its public name on the edges, and the service's internal name here.
func (w Workload) NodeRoute(r spec.Route) Route {
	if r.Public {
		r.Hostname = ""
	}
	name := w.Definition.Name
	return Route{Hostname: r.HostnameIn(name, w.Zone), Port: r.Port, Mode: r.Mode, Service: name}
}

// CertificateNames returns the hostnames for which the service's own node ends TLS.
func (w Workload) CertificateNames() []string {
	var names []string
	for _, r := range w.Definition.Routes() {
		names = append(names, w.NodeRoute(r).CertificateNames()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
