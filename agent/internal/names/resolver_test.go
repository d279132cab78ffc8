package names

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

func TestWhereANameLeads(t *testing.T) {
	ip := netip.MustParseAddr
	there := []netip.Addr{ip("203.0.113.7")}
	local := subjects.Record{Service: "a", Nodes: []string{"me"}, IPs: []netip.Addr{ip("192.168.1.2")}, Ports: []int{443}}
	web := subjects.Record{Service: "b", Nodes: []string{"other"}, IPs: there, Ports: []int{8443}}
	database := subjects.Record{Service: "c", Nodes: []string{"other"}, IPs: there, TCPPorts: []int{5432}}
	node := subjects.Record{Nodes: []string{"other"}, IPs: there}
	records := []subjects.Record{local, web, database, node}

	for _, c := range []struct {
		name     string
		resolver Resolver
		gateway  string
		want     string
		ports    []int
	}{
		{"root, with an address", Resolver{}, "10.89.0.1", "[[192.168.1.2] [203.0.113.7] [203.0.113.7] [203.0.113.7]]", nil},
		{"root, with none", Resolver{Relay: true}, "10.89.0.1", "[[10.89.0.1] [10.89.0.1] [203.0.113.7] [203.0.113.7]]", nil},
		{"root, with none, bound", Resolver{Relay: true, Bind: ip("192.168.1.9")}, "10.89.0.1",
			"[[192.168.1.9] [192.168.1.9] [203.0.113.7] [203.0.113.7]]", nil},
		{"rootless, with an address", Resolver{Inside: true}, "10.89.0.1", "[[10.89.0.1] [10.89.0.1] [203.0.113.7] [203.0.113.7]]",
			[]int{443, 8443}},
		{"rootless, with none, bound", Resolver{Inside: true, Relay: true, Bind: ip("192.168.1.9")}, "10.89.0.1",
			"[[10.89.0.1] [10.89.0.1] [203.0.113.7] [203.0.113.7]]", []int{443, 8443}},
		{"rootless, on the node's own network", Resolver{Inside: true, Relay: true}, "127.0.0.1",
			"[[127.0.0.1] [127.0.0.1] [203.0.113.7] [203.0.113.7]]", []int{443, 8443}},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.resolver.Node = "me"
			var got [][]netip.Addr
			for _, r := range records {
				got = append(got, c.resolver.IPs(r, ip(c.gateway)))
			}
			if fmt.Sprint(got) != c.want {
				t.Errorf("the names lead to %v, want %s", got, c.want)
			}
			if ports := c.resolver.InsidePorts(slices.Values(records)); c.resolver.Inside && !slices.Equal(ports, c.ports) {
				t.Errorf("the ports inside are %v, want %v", ports, c.ports)
			}
		})
	}
}

func TestWhichNamesNeedAnAddress(t *testing.T) {
	public, private := []netip.Addr{netip.MustParseAddr("203.0.113.7")}, []netip.Addr{netip.MustParseAddr("192.168.1.7")}
	for _, c := range []struct {
		name     string
		resolver Resolver
		record   subjects.Record
		want     bool
	}{
		{"tcp", Resolver{}, subjects.Record{TCPPorts: []int{5432}, IPs: public}, true},
		{"udp", Resolver{Inside: true}, subjects.Record{UDPPorts: []int{53}}, true},
		{"https with from", Resolver{Inside: true}, subjects.Record{Ports: []int{443}, From: []string{"app"}}, true},
		{"https at a public address", Resolver{}, subjects.Record{Ports: []int{443}, IPs: public}, false},
		{"https in another LAN, perhaps", Resolver{}, subjects.Record{Ports: []int{443}, IPs: private}, true},
		{"https behind NAT", Resolver{}, subjects.Record{Ports: []int{443}}, true},
		{"the same, from a node that relays", Resolver{Relay: true}, subjects.Record{Ports: []int{443}}, false},
		{"https on this node", Resolver{Node: "me"}, subjects.Record{Ports: []int{443}, Nodes: []string{"me"}}, false},
		{"no routes", Resolver{}, subjects.Record{}, false},
	} {
		c.record.Service = "db"
		if got := c.resolver.NeedsAddress(c.record); got != c.want {
			t.Errorf("%s: got %v", c.name, got)
		}
	}
}
