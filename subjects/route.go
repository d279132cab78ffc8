package subjects

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/metacircular/mcp/subjects/spec"
)

// A Route is where a proxy listens and where it sends what arrives.
type Route struct {
	Hostname string `json:"hostname"`
	Port     int    `json:"port"`
	Mode     string `json:"mode"`
	// Path is the part of the hostname that it serves, or "" for all that no other route has.
	Path    string `json:"path,omitempty"`
	Service string `json:"service,omitempty"`
	// Nodes run the service.
	Nodes []string `json:"nodes,omitempty"`
	// Backend is set for a manual route, which leads to something that mcp does not run.
	Backend *Backend `json:"backend,omitempty"`
	// RedirectTo is set for a name that only sends its clients to another.
	RedirectTo string `json:"redirect_to,omitempty"`
	AccessLog  bool   `json:"access_log,omitempty"`
	spec.Rules
	// From lists the services that may call it. With none, any internal client may.
	From []string `json:"from,omitempty"`
	// NameOnly says that a tcp or udp route has no port on its node. Only services reach it, by its name.
	NameOnly bool `json:"name_only,omitempty"`
	// Secrets has the version of the secret that its sign-in needs.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Guards identifies the address lists and sign-ins of all of the service's routes, if it has any.
	// A node refuses an edge that goes by others.
	Guards string `json:"guards,omitempty"`
	// Leaves are the paths below its own that guarded routes of the service have. It does not serve them even if those are missing.
	Leaves []string `json:"leaves,omitempty"`
	// Maintenance, if it is set, is served in place of the app.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// Paused has an edge keep what arrives waiting, while the service's data is moved.
	Paused bool `json:"paused,omitempty"`
	// On is the one node that serves it; with none, every edge does.
	On string `json:"on,omitempty"`
	// Internal keeps it to the node's internal clients.
	Internal bool `json:"internal,omitempty"`
	// Needs names the features without which it must not be served.
	Needs Needs `json:"needs,omitzero"`
}

// A Backend is an HTTPS server.
type Backend struct {
	Hostname string `json:"hostname"`
	Port     int    `json:"port"`
	// ServerName is the name that its certificate must have, if that is not Hostname.
	ServerName string `json:"server_name,omitempty"`
	// CA is the root to trust, in PEM. The default is the cluster's and the node's own.
	CA string `json:"ca,omitempty"`
	// Master says that it is the master's dashboard, which an edge reaches over its link to the bus and at no address.
	Master bool `json:"master,omitempty"`
}

// Address returns HOST:PORT.
func (b Backend) Address() string { return net.JoinHostPort(b.Hostname, strconv.Itoa(b.Port)) }

// IsDashboard reports whether the route leads to the master's dashboard.
func (r Route) IsDashboard() bool { return r.Backend != nil && r.Backend.Master }

// Key names the route in the store and in files: its hostname, with "_PORT" unless that is 443, or "tcp_PORT" or "udp_PORT".
// A wildcard's * is a _, and a path adds "=" and a digest. Two routes with one key cannot be served together.
func (r Route) Key() string {
	if spec.TakesPort(r.Mode) {
		return r.Mode + "_" + strconv.Itoa(r.Port)
	}
	key := strings.Replace(r.Hostname, "*", "_", 1) + r.portSuffix()
	if r.Path != "" {
		key = fmt.Sprintf("%.200s=%.8x", key, sha256.Sum256([]byte(key+r.Path)))
	}
	return key
}

// Label names the route to people. It is its Key, with any wildcard and path as they were written.
func (r Route) Label() string {
	if spec.TakesPort(r.Mode) {
		return r.Key()
	}
	return r.Hostname + r.portSuffix() + r.Path
}

func (r Route) portSuffix() string {
	if r.Port == spec.HTTPSPort {
		return ""
	}
	return "_" + strconv.Itoa(r.Port)
}

// Brief returns the route as reports have it, which is without a maintenance page.
func (r Route) Brief() Route {
	if r.Maintenance != nil {
		r.Maintenance = new(Maintenance)
	}
	return r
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
	return servedAt(r.Hostname, r.EdgePort(), service, r)
}

// servedAt is the one place where a definition's route passes its rules on, so that edges and its own node have the same.
func servedAt(hostname string, port int, service string, r spec.Route) Route {
	return Route{Hostname: hostname, Port: port, Mode: r.Mode, Path: r.Path, Service: service, AccessLog: r.AccessLog, Rules: r.Rules}
}

// PublicRoutes returns all that edges serve for a workload that runs on nodes. The longest paths come first,
// so that an edge which is given them in turn has each before a shorter one leaves it.
func (w Workload) PublicRoutes(nodes []string) (routes []Route) {
	ofEdges := NeedsOf(w).Edge
	for _, r := range w.Definition.Routes() {
		if !r.Public {
			continue
		}
		route := w.PublicRoute(r)
		route.Needs = Needs{Master: ofEdges, Edge: ofEdges}
		redirect := route
		redirect.Auth, redirect.Secrets, redirect.Leaves = nil, nil, nil // clients sign in where they are sent
		route.Nodes = nodes
		routes = append(routes, route)
		for _, name := range r.RedirectFrom {
			redirect.Hostname, redirect.RedirectTo = name, r.Hostname
			routes = append(routes, redirect)
		}
	}
	slices.SortStableFunc(routes, func(a, b Route) int { return len(b.Path) - len(a.Path) })
	return routes
}

// PublicRoute is EdgeRoute with what the rest of the workload adds to it.
func (w Workload) PublicRoute(r spec.Route) Route {
	route := w.complete(EdgeRoute(w.Definition.Name, r))
	for _, other := range w.Definition.Routes() {
		isBelow := other.Hostname == r.Hostname && other.Path != r.Path && spec.UnderPath(other.Path, r.Path)
		if isBelow && other.IsGuarded() {
			route.Leaves = append(route.Leaves, other.Path)
		}
	}
	return route
}

// NodeRoute returns the route that the service's own node serves. A public
// route has its public name on the edges, and the service's internal name here.
func (w Workload) NodeRoute(r spec.Route) Route {
	if r.Public {
		r.Hostname = ""
	}
	name := w.Definition.Name
	route := w.complete(servedAt(r.HostnameIn(name, w.Zone), r.Port, name, r))
	route.From = r.From
	if spec.TakesPort(r.Mode) {
		route.NameOnly = r.From != nil || slices.Contains(w.SharedPorts, route.Key()) || r.Port == dnsPort && w.servesDNS()
	}
	return route
}

// dnsPort is left alone on a node, where the engine and the system's resolver listen on it.
const dnsPort = 53

func (w Workload) servesDNS() bool {
	return slices.ContainsFunc(w.Definition.Routes(), func(r spec.Route) bool { return r.Mode == spec.ModeUDP && r.Port == dnsPort })
}

// LANRoute returns the route by which a service's own node serves a public hostname to its LAN, if it does.
// That takes no port beyond the one that the node has open for the service's internal name.
func (w Workload) LANRoute(r spec.Route) (route Route, ok bool) {
	if !r.Public || spec.TakesPort(r.Mode) || r.Port != r.EdgePort() {
		return Route{}, false
	}
	return w.PublicRoute(r), true
}

// LANCertificateNames returns the public hostnames for which the service's own node ends TLS.
func (w Workload) LANCertificateNames() []string {
	var names []string
	for _, r := range w.Definition.Routes() {
		if route, ok := w.LANRoute(r); ok {
			names = append(names, route.CertificateNames()...)
		}
	}
	return union(names)
}

// TakesCallsFrom reports whether a service may call the route. A client that is no service has the name "".
func (r Route) TakesCallsFrom(service string) bool {
	if len(r.From) == 0 || service == r.Service {
		return true
	}
	return service != "" && (slices.Contains(r.From, service) || slices.Contains(r.From, spec.EveryService))
}

func (w Workload) complete(route Route) Route {
	route.Guards, route.Maintenance = w.Guards(), w.Maintenance
	if name := route.AuthSecret(route.Service); name != "" {
		route.Secrets = map[string]string{name: w.Secrets[name]}
	}
	return route
}

// Guards returns a digest of whom the workload's routes let in, or "" if that is everyone.
// Masters and nodes of different versions compare it, so what goes into it must never change.
func (w Workload) Guards() string {
	var guards [][]any
	for _, r := range w.Definition.Routes() {
		if r.IsGuarded() {
			guards = append(guards, []any{r.Hostname, r.Port, r.Path, r.Allow, r.Auth})
		}
	}
	if guards == nil {
		return ""
	}
	text, _ := json.Marshal(guards)
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// CertificateNames returns the internal hostnames for which the service's own node ends TLS.
func (w Workload) CertificateNames() []string {
	var names []string
	for _, r := range w.Definition.Routes() {
		names = append(names, w.NodeRoute(r).CertificateNames()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
