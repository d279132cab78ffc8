package subjects

import "time"

var (
	// EdgeList lists the public routes, one row for each edge that serves one.
	EdgeList = Call[PageRequest, Page[Edge]]{Scope: ScopeAPI, Verb: "edge.list", ReadOnly: true}

	// EdgeSetup stores a route and replies once it answers through to its backend.
	EdgeSetup = Call[RouteEntry, RouteStatus]{Scope: ScopeNode, Verb: "edge.setup"}
	// EdgeRemove stores a route's tombstone and deletes its certificate.
	EdgeRemove = Call[RouteEntry, Empty]{Scope: ScopeNode, Verb: "edge.remove"}
	// EdgeRoutes reports the route entries that a node serves.
	EdgeRoutes = Call[PageRequest, Page[RouteStatus]]{Scope: ScopeNode, Verb: "edge.list"}
)

// A RouteStatus is a route as a node serves it.
type RouteStatus struct {
	Route
	// URL has the port that the node really listens on.
	URL         string     `json:"url"`
	CertSerial  string     `json:"cert_serial,omitempty"`
	CertExpires *time.Time `json:"cert_expires,omitempty"`
	// Problem is why the route is not served.
	Problem string `json:"problem,omitempty"`
}

// An Edge is a row of `mcp edge list`.
type Edge struct {
	Hostname string `json:"hostname"`
	Port     int    `json:"port"`
	Mode     string `json:"mode"`
	Service  string `json:"service"`
	EdgeNode string `json:"edge_node"`
	URL      string `json:"url,omitempty"`
	// BackendHostname and BackendPort are where the edge connects: for a
	// service, the proxy of its first node.
	BackendHostname string     `json:"backend_hostname"`
	BackendPort     int        `json:"backend_port"`
	CertSerial      string     `json:"cert_serial"`
	CertExpires     *time.Time `json:"cert_expires"`
	// Problem is why the edge does not serve the route, or why that is not known.
	Problem string `json:"problem,omitempty"`
}
