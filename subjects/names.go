package subjects

import "net/netip"

var (
	// DNSList lists the names of the internal zone.
	DNSList = Call[PageRequest, Page[Record]]{Scope: ScopeAPI, Verb: "dns.list", ReadOnly: true}
	// DNSCheck looks each public hostname up, and says which edges it reaches.
	DNSCheck = Call[PageRequest, Page[Lookup]]{Scope: ScopeAPI, Verb: "dns.check", ReadOnly: true}

	// NamesSync changes a node's copy of the zone. It applies with its last page.
	NamesSync = Call[NamesPage, Empty]{Scope: ScopeNode, Verb: "names.sync"}
)

// A Record is a name of the internal zone, and a row of `mcp dns`.
type Record struct {
	Name    string `json:"name"`
	Service string `json:"service,omitempty"`
	// Nodes are those where it is ready or, if there are none, those that it is placed on.
	Nodes []string     `json:"nodes"`
	IPs   []netip.Addr `json:"ips"`
	// Ready says that DNS answers with the IPs.
	Ready bool `json:"ready"`
	// Ports are those of its l7 and l4 routes.
	Ports []int `json:"ports,omitempty"`
	// TCPPorts are those of its tcp routes, and UDPPorts of its udp routes.
	TCPPorts []int `json:"tcp_ports,omitempty"`
	UDPPorts []int `json:"udp_ports,omitempty"`
	// NameOnly says that all of its routes are so. It then has no IPs.
	NameOnly bool `json:"name_only,omitempty"`
	// From has all that its routes name in from.
	From []string `json:"from,omitempty"`
	// Standby, on a service's own name, are the other nodes where it may run: it is not ready there, or on its way.
	Standby []string `json:"standby,omitempty"`
}

// A NamesPage is part of a change to a node's copy of the zone.
type NamesPage struct {
	// From is the version that the change starts from; empty for the whole zone.
	From    string `json:"from,omitempty"`
	Version string `json:"version"`
	// Page counts from 1 to Pages.
	Page  int `json:"page"`
	Pages int `json:"pages"`
	// Records replace those of their names. One with no nodes is removed.
	Records []Record `json:"records"`
}

// A Lookup is a row of `mcp dns check`.
type Lookup struct {
	Hostname string `json:"hostname"`
	Service  string `json:"service,omitempty"`
	// CNAMEs are the names that it leads through.
	CNAMEs []string     `json:"cnames,omitempty"`
	IPs    []netip.Addr `json:"ips"`
	Edges  []string     `json:"edges"`
	// Problem is set unless every IP is an edge's, and if none is, Create has the records that it should have.
	Problem string   `json:"problem,omitempty"`
	Create  []string `json:"create,omitempty"`
}
