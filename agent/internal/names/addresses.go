package names

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
)

// Addresses are those that names have in one service's network. A name keeps its own, since programs remember it,
// and one that becomes free is given out again as late as can be.
type Addresses struct {
	// Subnet is not valid until the call helper has been on the network.
	Subnet netip.Prefix          `json:"subnet,omitzero"`
	Of     map[string]netip.Addr `json:"of,omitempty"`
	// Next counts the addresses that have been tried.
	Next int `json:"next,omitempty"`
	// Lacking counts the names that the service may call, and for which there is no room.
	Lacking int `json:"lacking,omitempty"`
}

// maxAddresses bounds them in a large subnet.
const maxAddresses = 2048

// room returns how many there may be. They begin a quarter into the subnet: the engine gives out the lowest addresses, and mcp the highest.
func (a Addresses) room() int { return min(a.subnetSize()*5/8, maxAddresses) }

func (a Addresses) subnetSize() int { return 1 << (32 - a.Subnet.Bits()) }

func (a Addresses) at(i int) netip.Addr {
	return runtime.AddressIn(a.Subnet, a.subnetSize()/4+i%a.room())
}

// How much a name needs an address in a service's network, most first.
const (
	listsIt = iota
	isOpen
	hasOtherWay // it has only l7 and l4 routes, and IPs
	refusesIt   // an address would only bring a clearer refusal
)

func urgency(r subjects.Record, service string) int {
	switch {
	case slices.Contains(r.From, service):
		return listsIt
	case !(subjects.Route{From: r.From, Service: r.Service}).TakesCallsFrom(service):
		return refusesIt
	case len(r.TCPPorts)+len(r.UDPPorts)+len(r.From) == 0 && len(r.IPs) > 0:
		return hasOtherWay
	}
	return isOpen
}

// assign returns the addresses for a service once the zone has these names that need one.
func (a Addresses) assign(service string, records []subjects.Record) Addresses {
	if !a.Subnet.IsValid() {
		return a
	}
	records = slices.SortedFunc(slices.Values(records), func(x, y subjects.Record) int {
		return cmp.Or(urgency(x, service)-urgency(y, service), a.newness(x)-a.newness(y), cmp.Compare(x.Name, y.Name))
	})
	fitting := records[:min(len(records), a.room())]
	next, taken := Addresses{Subnet: a.Subnet, Of: map[string]netip.Addr{}, Next: a.Next}, map[netip.Addr]bool{}
	for _, r := range records[len(fitting):] {
		if urgency(r, service) <= isOpen {
			next.Lacking++
		}
	}
	for _, r := range fitting {
		if ip, had := a.Of[r.Name]; had {
			next.Of[r.Name], taken[ip] = ip, true
		}
	}
	for _, r := range fitting {
		for !next.Of[r.Name].IsValid() {
			if ip := next.at(next.Next); !taken[ip] {
				next.Of[r.Name], taken[ip] = ip, true
			}
			next.Next++
		}
	}
	return next
}

func (a Addresses) newness(r subjects.Record) int {
	if a.Of[r.Name].IsValid() {
		return 0
	}
	return 1
}

// IPs returns the addresses in order.
func (a Addresses) IPs() []netip.Addr {
	return slices.SortedFunc(maps.Values(a.Of), netip.Addr.Compare)
}

func (a Addresses) equal(other Addresses) bool {
	return a.Subnet == other.Subnet && a.Lacking == other.Lacking && maps.Equal(a.Of, other.Of)
}
