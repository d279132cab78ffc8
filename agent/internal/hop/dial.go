package hop

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// dial connects to the first of a peer's addresses that proves to be it and, if there is a header, accepts that.
func (n *Network) dial(
	ctx context.Context, peer subjects.Peer, addresses []string, alpn string, h *Header,
) (net.Conn, string, error) {
	dialer := tls.Dialer{Config: n.clientTLS(peer, alpn)}
	if alpn == protocol && n.Fleet().ConfineNodes {
		dialer.NetDialer = n.BackendDialer()
	}
	return bus.First(ctx, addresses, func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err == nil && h != nil {
			err = ask(ctx, conn, *h)
		}
		return conn, err
	})
}

// BackendDialer dials only inside [edge] backend_cidrs. It judges the IP that is
// about to be dialled, so a name that changes its address gains nothing.
func (n *Network) BackendDialer() *net.Dialer {
	return &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error { return n.checkBackend(address) }}
}

func (n *Network) checkBackend(address string) error {
	ap, err := netip.ParseAddrPort(address)
	ip, cidrs := ap.Addr().Unmap(), n.Fleet().BackendCIDRs
	if err == nil && !slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) }) {
		err = fmt.Errorf("%v is outside the master's [edge] backend_cidrs %v", ip, cidrs)
	}
	return err
}
