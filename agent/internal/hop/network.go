// Package hop carries traffic from an edge to a node's proxy. Every connection
// is mutual TLS between two nodes of the fleet, each known by name and key, and
// begins with a Header that says what it is for.
//
// One connection between the two is their link. It shows that the path works,
// and tells the edge which routes are ready. If the edge can dial the node, the
// link and the hops are direct. If not, the node dials them all to the edge's
// port 443, and that is a tunnel. Neither needs the master.
//
// Any node can also call another, directly or through an edge; see call.go.
package hop

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/metacircular/mcp/agent/internal/limit"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// protocol is the ALPN name of a hop.
const protocol = "mcp-hop/1"

// A Network is one node's view of the others.
type Network struct {
	self string
	cert func() *tls.Certificate
	ca   *x509.Certificate
	// sparingLog is for what strangers cause.
	log, sparingLog *slog.Logger

	handlers Handlers
	// ctx ends with Close, and offering with Withdraw.
	ctx, offering   context.Context
	close, withdraw context.CancelFunc
	tasks           sync.WaitGroup
	leaving         atomic.Bool

	mu            sync.RWMutex
	fleet         subjects.Fleet
	peers         map[string]subjects.Peer
	edges         []string
	ips, resolved map[netip.Addr]bool
	admitted      map[net.Conn]func() error
	// These are an edge's.
	remotes map[string]*remote
	changed chan struct{}
	// These are those of a node that has public routes.
	offers  map[string]State
	uplinks map[*uplink]bool
	tunnels map[string]context.CancelFunc
	// takesCalls says that the node has internal routes.
	takesCalls bool
	// lastEdge has, by node, the edge that the last call to it went through.
	lastEdge map[string]string
}

// New returns a Network that knows no peer yet.
func New(self string, cert func() *tls.Certificate, ca *x509.Certificate, log *slog.Logger) *Network {
	n := &Network{
		self:       self,
		cert:       cert,
		ca:         ca,
		log:        log,
		sparingLog: limit.Log(log),
		admitted:   map[net.Conn]func() error{},
		remotes:    map[string]*remote{},
		changed:    make(chan struct{}),
		offers:     map[string]State{},
		uplinks:    map[*uplink]bool{},
		lastEdge:   map[string]string{},
		tunnels:    map[string]context.CancelFunc{},
	}
	n.ctx, n.close = context.WithCancel(context.Background())
	n.offering, n.withdraw = context.WithCancel(n.ctx)
	return n
}

// Handle sets the handlers, before anything is accepted or offered.
func (n *Network) Handle(h Handlers) { n.handlers = h }

// Withdraw ends this node's links, so that edges send nothing new. Hops that are open go on.
func (n *Network) Withdraw() { n.withdraw() }

// Close ends every link and hop.
func (n *Network) Close() {
	n.mu.Lock()
	n.close()
	n.mu.Unlock()
	n.tasks.Wait()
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

// SetFleet replaces the fleet, and cuts off the nodes and admins that are no longer in it.
func (n *Network) SetFleet(fleet subjects.Fleet) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.peers
	n.fleet, n.edges, n.peers, n.ips = fleet, nil, map[string]subjects.Peer{}, map[netip.Addr]bool{}
	for _, p := range fleet.Peers {
		n.peers[p.Name] = p
		if p.Edge {
			n.edges = append(n.edges, p.Name)
		}
		for _, address := range p.Addresses {
			if ap, err := netip.ParseAddrPort(address); err == nil {
				n.ips[ap.Addr()] = true
			}
		}
	}
	for conn, check := range n.admitted {
		if check() != nil {
			hangUp(conn)
		}
	}
	for node, r := range n.remotes {
		poke(r.wake)
		if r.endHops != nil && old[node].Key != n.peers[node].Key {
			r.endHops()
			if r.direct != nil {
				r.direct.end()
			}
		}
	}
	n.reviewTunnelsLocked()
}

// SetResolved sets the IPs of the nodes whose addresses are hostnames.
func (n *Network) SetResolved(ips []netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.resolved = map[netip.Addr]bool{}
	for _, ip := range ips {
		n.resolved[ip] = true
	}
}

// IsPeer reports whether an IP is the address of one of the fleet's nodes.
func (n *Network) IsPeer(ip netip.Addr) bool {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.ips[ip] || n.resolved[ip]
}

func (n *Network) clientTLS(peer subjects.Peer, protocol string) *tls.Config {
	config := bus.ClientTLS(n.ca, func(cert *x509.Certificate) error {
		if bus.IdentityOf(cert) != (bus.Identity{Kind: bus.KindNode, Name: peer.Name}) || bus.Fingerprint(cert) != peer.Key {
			return errors.New("it is not node " + peer.Name)
		}
		return nil
	})
	config.Certificates, config.NextProtos = []tls.Certificate{*n.cert()}, []string{protocol}
	return config
}

func (n *Network) serverTLS(protocols ...string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(n.ca)
	return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{*n.cert()}, NextProtos: protocols,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: roots, SessionTicketsDisabled: true}
}
