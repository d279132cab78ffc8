// Package hop carries traffic from an edge to a node's proxy. Every connection
// is mutual TLS between two nodes of the fleet, each known by name and key, and
// begins with a Header that says what it is for.
package hop

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// protocol is the ALPN name of a hop.
const protocol = "mcp-hop/1"

// A Network is one node's view of the others.
type Network struct {
	self string
	cert tls.Certificate
	ca   *x509.Certificate
	log  *slog.Logger

	mu       sync.RWMutex
	fleet    subjects.Fleet
	peers    map[string]subjects.Peer
	ips      map[netip.Addr]bool
	accepted map[net.Conn]*x509.Certificate
	// fallbacks has the address in use for each node whose first did not work.
	fallbacks map[string]string
}

// New returns a Network that knows no peer yet.
func New(self string, cert tls.Certificate, ca *x509.Certificate, log *slog.Logger) *Network {
	return &Network{self: self, cert: cert, ca: ca, log: log, accepted: map[net.Conn]*x509.Certificate{}, fallbacks: map[string]string{}}
}

// Self returns this node's name.
func (n *Network) Self() string { return n.self }

// CA returns the cluster's root.
func (n *Network) CA() *x509.Certificate { return n.ca }

// Fleet returns what the node was last told of the fleet.
func (n *Network) Fleet() subjects.Fleet {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.fleet
}

// SetFleet replaces the fleet, and cuts off the edges and admins that are no longer in it.
func (n *Network) SetFleet(fleet subjects.Fleet) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fleet, n.peers, n.ips = fleet, map[string]subjects.Peer{}, map[netip.Addr]bool{}
	for _, p := range fleet.Peers {
		n.peers[p.Name] = p
		for _, address := range p.Addresses {
			if ap, err := netip.ParseAddrPort(address); err == nil {
				n.ips[ap.Addr()] = true
			}
		}
	}
	for conn, cert := range n.accepted {
		if n.welcomeLocked(cert) != nil {
			go conn.Close() // TLS says goodbye first, which can block
		}
	}
}

// IsPeer reports whether an IP is the address of one of the fleet's nodes.
func (n *Network) IsPeer(ip netip.Addr) bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.ips[ip]
}

// memberLocked returns the node that a verified certificate belongs to. The key
// tells a node from an earlier one of the same name, which was removed.
func (n *Network) memberLocked(cert *x509.Certificate) (subjects.Peer, error) {
	id := bus.IdentityOf(cert)
	if p, ok := n.peers[id.Name]; ok && id.Kind == bus.KindNode && p.Key == bus.Fingerprint(cert) {
		return p, nil
	}
	return subjects.Peer{}, fmt.Errorf("%s %q is not a node of the fleet", id.Kind, id.Name)
}

func (n *Network) clientTLS(peer subjects.Peer, protocol string) *tls.Config {
	config := bus.ClientTLS(n.ca, func(cert *x509.Certificate) error {
		if bus.IdentityOf(cert) != (bus.Identity{Kind: bus.KindNode, Name: peer.Name}) || bus.Fingerprint(cert) != peer.Key {
			return errors.New("it is not node " + peer.Name)
		}
		return nil
	})
	config.Certificates, config.NextProtos = []tls.Certificate{n.cert}, []string{protocol}
	return config
}

func (n *Network) serverTLS(protocols ...string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(n.ca)
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{n.cert}, NextProtos: protocols,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: roots, SessionTicketsDisabled: true}
}
