package names

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/metacircular/mcp/subjects"
)

// A Resolver says where names lead for the containers of one node.
type Resolver struct {
	Node string
	// Relay says that the node has no address, so other nodes do not know its IP.
	// Its containers then call its own proxy, and that calls the others.
	Relay bool
	// Inside says that containers on a bridge are apart from the node's network,
	// and that the proxy has ports at their gateways.
	Inside bool
	// Bind is the only IP at which the proxy listens on the node, if it is valid.
	Bind netip.Addr
}

// IPs returns what a name leads to in a container, unless it has an address there. On the node's own network, the gateway is the loopback.
func (res Resolver) IPs(r subjects.Record, gateway netip.Addr) []netip.Addr {
	here := slices.Contains(r.Nodes, res.Node)
	switch {
	case res.Inside && !gateway.IsLoopback() && res.servedInside(r):
		return []netip.Addr{gateway}
	case res.Relay && (here && !r.NameOnly || len(r.Ports) > 0):
		return []netip.Addr{cmp.Or(res.Bind, gateway)}
	}
	return r.IPs
}

func (res Resolver) servedInside(r subjects.Record) bool {
	here := slices.Contains(r.Nodes, res.Node)
	return len(r.Ports) > 0 || here && !r.NameOnly && (res.Relay || r.Service != "")
}

// NeedsAddress reports whether containers call a name at an address of its own. Otherwise a port that all names share will do,
// since a client names the host in its TLS handshake, and nobody needs to know who the client is.
func (res Resolver) NeedsAddress(r subjects.Record) bool {
	switch {
	case r.Service == "":
		return false
	case len(r.TCPPorts)+len(r.UDPPorts)+len(r.From) > 0:
		return true
	case len(r.Ports) == 0 || res.Inside || res.Relay || slices.Contains(r.Nodes, res.Node):
		return false
	}
	// Containers would dial the other node themselves, which may be behind NAT.
	return !slices.ContainsFunc(r.IPs, func(ip netip.Addr) bool { return !ip.IsPrivate() })
}

// Relays reports whether the node's proxy passes its containers' TLS connections to a name on.
func (res Resolver) Relays(r subjects.Record) bool {
	return (res.Relay || res.Inside) && !slices.Contains(r.Nodes, res.Node)
}

// InsidePorts returns the ports that the proxy needs at the containers' gateways, in order.
func (res Resolver) InsidePorts(records iter.Seq[subjects.Record]) (ports []int) {
	for r := range records {
		ports = append(ports, r.Ports...)
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}
