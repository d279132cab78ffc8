package sockets

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
)

func sendAddresses(conn *net.UnixConn) error {
	all, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	var ips []netip.Addr
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			ips = append(ips, prefix.Addr())
		}
	}
	return send(conn, reply{IPs: ips})
}

// claim gives the interface on a subnet some more addresses, and no others. Those are told from its own by their mask.
func claim(subnet netip.Prefix, ips []netip.Addr) (iface int, _ error) {
	all, err := netlink.AddrList(nil, syscall.AF_INET)
	if err != nil {
		return 0, err
	}
	var had []netip.Addr
	for _, address := range all {
		prefix, err := netip.ParsePrefix(address.IPNet.String())
		switch {
		case err != nil || !subnet.Contains(prefix.Addr()):
		case prefix.IsSingleIP():
			had = append(had, prefix.Addr())
		default:
			iface = address.LinkIndex
		}
	}
	link, err := netlink.LinkByIndex(iface)
	if err != nil {
		return 0, fmt.Errorf("the helper is not on the network %v: %w", subnet, err)
	}
	var errs []error
	for _, ip := range had {
		if !slices.Contains(ips, ip) {
			errs = append(errs, netlink.AddrDel(link, single(ip)))
		}
	}
	for _, ip := range ips {
		if !slices.Contains(had, ip) {
			errs = append(errs, netlink.AddrAdd(link, single(ip)))
		}
	}
	return iface, errors.Join(errs...)
}

func single(ip netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(32, 32)}}
}
