package hop

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// betterInterval is how often the better addresses of a node on a fallback are tried.
const betterInterval = 5 * time.Second

// Dial opens a hop to a node, and returns once that node has accepted the header.
func (n *Network) Dial(ctx context.Context, node string, h Header) (net.Conn, subjects.Path, error) {
	n.mu.RLock()
	peer, ok := n.peers[node]
	addresses := peer.Addresses
	if inUse := n.fallbacks[node]; slices.Contains(addresses, inUse) { // or each connection would wait for the dead ones
		addresses = bus.Addresses(inUse, addresses...)
	}
	n.mu.RUnlock()
	if !ok {
		return nil, subjects.Path{}, fmt.Errorf("node %s is not in the fleet", node)
	}
	conn, address, err := n.connect(ctx, peer, addresses)
	if err == nil {
		err = ask(ctx, conn, h)
	}
	if err != nil {
		return nil, subjects.Path{}, fmt.Errorf("reach node %s: %w", node, err)
	}
	return conn, subjects.Path{Kind: subjects.PathDirect, Address: address}, nil
}

// connect notes the address that worked.
func (n *Network) connect(ctx context.Context, peer subjects.Peer, addresses []string) (net.Conn, string, error) {
	dialer := tls.Dialer{Config: n.clientTLS(peer, protocol)}
	if n.Fleet().ConfineNodes {
		dialer.NetDialer = n.BackendDialer()
	}
	conn, address, err := bus.First(ctx, addresses, func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	})
	if err != nil {
		return nil, "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.fallbacks[peer.Name] = address; address == peer.Addresses[0] {
		delete(n.fallbacks, peer.Name)
	}
	return conn, address, nil
}

// BackendDialer dials only inside [edge] backend_cidrs. It judges the IP that is
// about to be dialled, so a name that changes its address gains nothing.
func (n *Network) BackendDialer() *net.Dialer {
	return &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		ap, err := netip.ParseAddrPort(address)
		ip, cidrs := ap.Addr().Unmap(), n.Fleet().BackendCIDRs
		if err == nil && !slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) }) {
			err = fmt.Errorf("%v is outside the master's [edge] backend_cidrs %v", ip, cidrs)
		}
		return err
	}}
}

// Fallbacks returns the address in use for each node whose first did not work.
func (n *Network) Fallbacks() map[string]string {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return maps.Clone(n.fallbacks)
}

// Run returns to better addresses once they work, until ctx ends.
func (n *Network) Run(ctx context.Context) {
	for bus.Sleep(ctx, betterInterval) {
		var trying sync.WaitGroup
		n.mu.Lock()
		for node, inUse := range n.fallbacks {
			peer := n.peers[node]
			i := slices.Index(peer.Addresses, inUse)
			if i <= 0 {
				delete(n.fallbacks, node)
				continue
			}
			trying.Go(func() {
				if conn, _, err := n.connect(ctx, peer, peer.Addresses[:i]); err == nil {
					conn.Close()
				}
			})
		}
		n.mu.Unlock()
		trying.Wait()
	}
}
