package engine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/miekg/dns"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/vishvananda/netlink"

	"github.com/metacircular/mcp/agent/internal/runtime"
)

// Under Docker, mcp chooses the subnet and gateway of each network itself, for two reasons. Docker lets a container have
// a fixed address only on such a network. And if the power fails while Docker removes a network whose gateway it chose,
// it panics at every start from then on (moby/moby#45057).

// defaultPools are those that Docker uses when its daemon.json has none. It does not report them.
var defaultPools = []system.NetworkAddressPool{
	{Base: netip.MustParsePrefix("172.17.0.0/16"), Size: 16},
	{Base: netip.MustParsePrefix("172.18.0.0/15"), Size: 16},
	{Base: netip.MustParsePrefix("172.20.0.0/14"), Size: 16},
	{Base: netip.MustParsePrefix("172.24.0.0/13"), Size: 16},
	{Base: netip.MustParsePrefix("192.168.0.0/16"), Size: 20},
}

var errNoSubnet = errors.New("every subnet of Docker's address pools is in use; each service has one, " +
	"so give Docker more with default-address-pools in its daemon.json")

// chooseSubnet returns a subnet of Docker's pools that neither Docker nor the machine uses.
func (e *Engine) chooseSubnet(ctx context.Context) (netip.Prefix, error) {
	info, err := e.api.Info(ctx, client.InfoOptions{})
	if err != nil {
		return netip.Prefix{}, err
	}
	pools := info.Info.DefaultAddressPools
	if len(pools) == 0 {
		pools = defaultPools
	}

	networks, err := e.api.NetworkList(ctx, client.NetworkListOptions{})
	if err != nil {
		return netip.Prefix{}, err
	}
	routes, err := netlink.RouteList(nil, syscall.AF_INET)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("list the machine's routes: %w", err)
	}
	used := append(routedPrefixes(routes), nameServers()...)
	for _, n := range networks.Items {
		for _, config := range n.IPAM.Config {
			used = append(used, config.Subnet)
		}
	}
	return firstUnused(pools, used)
}

// routedPrefixes returns the addresses that a new network must not hide from the machine. It leaves out the wide routes
// that a VPN adds to catch everything, or every private address.
func routedPrefixes(routes []netlink.Route) (prefixes []netip.Prefix) {
	for _, route := range routes {
		prefix, err := netip.ParsePrefix(route.Dst.String())
		isOnLink := route.Gw == nil
		if err == nil && (prefix.Bits() >= 16 || isOnLink && prefix.Bits() >= 8) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func nameServers() (prefixes []netip.Prefix) {
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil { // a machine need not have the file
		return nil
	}
	for _, server := range config.Servers {
		if ip, err := netip.ParseAddr(server); err == nil {
			prefixes = append(prefixes, netip.PrefixFrom(ip, ip.BitLen()))
		}
	}
	return prefixes
}

func firstUnused(pools []system.NetworkAddressPool, used []netip.Prefix) (netip.Prefix, error) {
	for _, pool := range pools {
		if !pool.Base.Addr().Is4() {
			continue
		}
		bits := max(pool.Size, pool.Base.Bits())
		for i := range 1 << (bits - pool.Base.Bits()) {
			candidate := netip.PrefixFrom(runtime.AddressIn(pool.Base, i<<(32-bits)), bits)
			if !slices.ContainsFunc(used, candidate.Overlaps) {
				return candidate, nil
			}
		}
	}
	return netip.Prefix{}, errNoSubnet
}
