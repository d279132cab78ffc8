package hop

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// dial connects to the first of a peer's addresses that proves to be it and, if there is a header, accepts that.
func (n *Network) dial(
	ctx context.Context, peer subjects.Peer, addresses []string, alpn string, h *Header,
) (net.Conn, string, error) {
	dialer, config := new(net.Dialer), n.clientTLS(peer, alpn)
	if alpn == protocol && n.Fleet().ConfineNodes {
		dialer = n.BackendDialer()
	}
	return bus.First(ctx, addresses, func(ctx context.Context, address string) (net.Conn, error) {
		socket, err := dialer.DialContext(ctx, "tcp", address)
		if err != nil {
			return nil, err
		}
		conn := tls.Client(tcp.New(socket), config)
		if err := conn.HandshakeContext(ctx); err != nil {
			socket.Close()
			return nil, err
		}
		if h == nil {
			return conn, nil
		}
		return conn, ask(ctx, conn, *h)
	})
}

// socketOf returns the socket under a connection that was dialled, or that came to a tunnel.
func socketOf(conn net.Conn) *tcp.Conn {
	inner := conn.(*tls.Conn).NetConn()
	if accepted, ok := inner.(Conn); ok {
		return accepted.Socket()
	}
	return inner.(*tcp.Conn)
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
