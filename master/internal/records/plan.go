package records

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
)

// A survey is how one zone stands.
type survey struct {
	// wanted has each public hostname. One with no IPs is left as it is, since its edges' are not known just now.
	wanted map[string][]netip.Addr
	// made are the records that the store has, but for challenges that are under way, and present those that the provider has.
	made, present []state.DNSRecord
}

// changes are what a zone needs. They are made in this order, so that a name always leads somewhere.
type changes struct {
	add, remove []state.DNSRecord
	// forget are in the store, and no longer mcp's to keep.
	forget []state.DNSRecord
}

func addressRecord(name string, ip netip.Addr) state.DNSRecord {
	if ip.Is4() {
		return state.DNSRecord{Name: name, Type: "A", Value: ip.String()}
	}
	return state.DNSRecord{Name: name, Type: "AAAA", Value: ip.String()}
}

// operatorsNames returns the names that lead somewhere only by records which mcp did not make.
func (s survey) operatorsNames() map[string]bool {
	made, names := setOf(s.made), map[string]bool{}
	for _, r := range s.present {
		if r.Type == "A" || r.Type == "AAAA" || r.Type == "CNAME" {
			names[r.Name] = true
		}
	}
	for _, r := range s.present {
		if made[r] {
			delete(names, r.Name)
		}
	}
	return names
}

func (s survey) changes() (c changes) {
	present, operators, keep := setOf(s.present), s.operatorsNames(), map[state.DNSRecord]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.wanted)) {
		if operators[name] {
			continue
		}
		for _, ip := range s.wanted[name] {
			r := addressRecord(name, ip)
			keep[r] = true
			if !present[r] {
				c.add = append(c.add, r)
			}
		}
	}
	for _, r := range s.made {
		ips, isWanted := s.wanted[r.Name]
		switch {
		case keep[r] || isWanted && len(ips) == 0:
		case present[r]:
			c.remove = append(c.remove, r)
		default:
			c.forget = append(c.forget, r)
		}
	}
	return c
}

func setOf(records []state.DNSRecord) map[state.DNSRecord]bool {
	set := map[state.DNSRecord]bool{}
	for _, r := range records {
		set[r] = true
	}
	return set
}
