// Package hop carries traffic from an edge to a node's proxy. Every connection
// is mutual TLS between two nodes of the fleet, each known by name and key, and
// begins with a Header that says what it is for.
package hop

import (
	"context"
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
	peers    map[string]subjects.Peer
	ips      map[netip.Addr]bool
	accepted map[net.Conn]*x509.Certificate
}

// New returns a Network that knows no peer yet.
func New(self string, cert tls.Certificate, ca *x509.Certificate, log *slog.Logger) *Network {
	return &Network{self: self, cert: cert, ca: ca, log: log, accepted: map[net.Conn]*x509.Certificate{}}
}

// Self returns this node's name.
func (n *Network) Self() string { return n.self }

// SetPeers replaces the fleet, and cuts off the edges that are no longer in it.
func (n *Network) SetPeers(peers []subjects.Peer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peers, n.ips = map[string]subjects.Peer{}, map[netip.Addr]bool{}
	for _, p := range peers {
		n.peers[p.Name] = p
		for _, address := range p.Addresses {
			if ap, err := netip.ParseAddrPort(address); err == nil {
				n.ips[ap.Addr()] = true
			}
		}
	}
	for conn, cert := range n.accepted {
		if p, err := n.memberLocked(cert); err != nil || !p.Edge {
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

// Dial opens a hop to a node, and returns once that node has accepted the header.
func (n *Network) Dial(ctx context.Context, node string, h Header) (net.Conn, error) {
	n.mu.RLock()
	peer, ok := n.peers[node]
	n.mu.RUnlock()
	if !ok {
		return nil, fmt.Errorf("node %s is not in the fleet", node)
	}
	dialer := tls.Dialer{Config: n.clientTLS(peer, protocol)}
	conn, _, err := bus.First(ctx, peer.Addresses, func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	})
	if err == nil {
		err = ask(ctx, conn, h)
	}
	if err != nil {
		return nil, fmt.Errorf("reach node %s: %w", node, err)
	}
	return conn, nil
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

// Accept serves one connection to the node's address. Handle gets it if it is a
// hop from an edge, must Answer it, and has it until it returns.
func (n *Network) Accept(ctx context.Context, raw net.Conn, handle func(net.Conn, Header)) {
	conn := tls.Server(raw, n.serverTLS(protocol))
	defer conn.Close()
	handshake, cancel := context.WithTimeout(ctx, headerTimeout)
	defer cancel()
	if err := conn.HandshakeContext(handshake); err != nil {
		n.log.Info("TLS handshake failed on the node's address", "client", raw.RemoteAddr(), "err", err)
		return
	}
	release, refusal := n.admit(conn, conn.ConnectionState().PeerCertificates[0])
	defer release()
	h, err := readHeader(conn)
	if refusal != nil {
		n.log.Warn("refused a connection on the node's address", "client", raw.RemoteAddr(), "err", refusal)
		_ = Answer(conn, refusal) // it is closed either way
	} else if err == nil {
		handle(conn, h)
	}
}

// admit lets an edge in until release, or until SetPeers drops it.
func (n *Network) admit(conn net.Conn, cert *x509.Certificate) (release func(), err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p, err := n.memberLocked(cert)
	if err == nil && !p.Edge {
		err = fmt.Errorf("node %s is not an edge", p.Name)
	}
	n.accepted[conn] = cert
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.accepted, conn)
	}, err
}
