package names

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/metacircular/mcp/subjects"
)

// A View is the book at one moment, for those who must not wait for its files. It never changes.
type View struct {
	// Called are the names that need an address.
	Called []subjects.Record
	// Callers has the services that have a network on this node.
	Callers map[string]Addresses

	records map[string]subjects.Record
	placed  map[[2]string]bool // by service and node
	callees map[netip.Addr]callee
}

type callee struct{ name, caller string }

// View returns the latest.
func (b *Book) View() *View { return b.view.Load() }

// publishZone follows a change to the zone. The caller has locked mu.
func (b *Book) publishZone() {
	v := View{Called: b.called, records: maps.Clone(b.zone.Records), placed: map[[2]string]bool{}}
	for _, r := range v.records {
		for _, node := range slices.Concat(r.Nodes, r.Standby) {
			v.placed[[2]string{r.Service, node}] = true
		}
	}
	b.publish(v)
}

// publishCallers follows a change to only those. The caller has locked mu.
func (b *Book) publishCallers() { b.publish(*b.View()) }

func (b *Book) publish(v View) {
	v.Callers, v.callees = maps.Clone(b.callers), map[netip.Addr]callee{}
	for service, addresses := range v.Callers {
		for name, ip := range addresses.Of {
			v.callees[ip] = callee{name, service}
		}
	}
	b.view.Store(&v)
}

// Lookup returns a name's record, which has no nodes if there is none.
func (b *Book) Lookup(name string) subjects.Record { return b.View().records[name] }

// MayRunOn reports whether a service is placed on a node.
func (b *Book) MayRunOn(service, node string) bool { return b.View().placed[[2]string{service, node}] }

// Callee returns the name that an address stands for, and the service whose network that is in.
// Both are "" unless the client is a container in the same network. What the node sends, or passes on, comes from the first address.
func (b *Book) Callee(address, client netip.Addr) (name, caller string) {
	v := b.View()
	found := v.callees[address]
	if subnet := v.Callers[found.caller].Subnet; !subnet.Contains(client) || client == subnet.Masked().Addr().Next() {
		return "", ""
	}
	return found.name, found.caller
}
