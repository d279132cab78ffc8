package engine

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/moby/moby/api/types/system"
	"github.com/vishvananda/netlink"
)

func TestFirstUnused(t *testing.T) {
	pool := func(base string, size int) []system.NetworkAddressPool {
		return []system.NetworkAddressPool{{Base: netip.MustParsePrefix(base), Size: size}}
	}
	tests := []struct {
		name  string
		pools []system.NetworkAddressPool
		used  []string
		want  string // empty if there is none
	}{
		{"beside the default bridge", defaultPools, []string{"172.17.0.0/16"}, "172.18.0.0/16"},
		{"one address rules a subnet out", defaultPools, []string{"172.17.0.0/16", "172.18.9.9/32"}, "172.19.0.0/16"},
		{"the last wide one", defaultPools, []string{"172.16.0.0/13", "172.24.0.0/14", "172.28.0.0/15", "172.30.0.0/16"}, "172.31.0.0/16"},
		{"past a LAN", defaultPools, []string{"172.16.0.0/12", "192.168.1.0/24"}, "192.168.16.0/20"},
		{"all in use", defaultPools, []string{"172.16.0.0/12", "192.168.0.0/16"}, ""},
		{"a pool of the user's", pool("10.8.0.0/16", 24), []string{"10.8.0.0/23", "fd00::/8"}, "10.8.2.0/24"},
		{"a base inside its range", pool("172.17.0.0/12", 20), nil, "172.16.0.0/20"},
		{"a size wider than the base", pool("10.8.0.0/16", 12), nil, "10.8.0.0/16"},
		{"an IPv6 pool first", append(pool("fd00::/48", 64), pool("10.8.0.0/16", 24)...), nil, "10.8.0.0/24"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			var used []netip.Prefix
			for _, prefix := range test.used {
				used = append(used, netip.MustParsePrefix(prefix))
			}
			got, err := firstUnused(test.pools, used)
			if test.want == "" && !errors.Is(err, errNoSubnet) || test.want != "" && got.String() != test.want {
				t.Errorf("got %v, %v; want %q", got, err, test.want)
			}
		})
	}
}

func TestRoutedPrefixes(t *testing.T) {
	tests := []struct {
		name, to, via string
		isAvoided     bool
	}{
		{"the LAN", "192.168.1.0/24", "", true},
		{"a wide LAN", "10.0.0.0/8", "", true},
		{"another site", "172.20.0.0/16", "10.0.0.1", true},
		{"every private address", "172.16.0.0/12", "10.0.0.1", false},
		{"half of the internet", "128.0.0.0/1", "", false},
		{"the default route", "", "10.0.0.1", false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			_, to, _ := net.ParseCIDR(test.to)
			got := routedPrefixes([]netlink.Route{{Dst: to, Gw: net.ParseIP(test.via)}})
			if (len(got) == 1) != test.isAvoided {
				t.Errorf("got %v; want it avoided: %v", got, test.isAvoided)
			}
		})
	}
}
