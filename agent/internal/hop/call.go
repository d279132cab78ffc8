package hop

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// directLead is how long a node's own addresses are tried before an edge is, too.
const directLead = 300 * time.Millisecond

// TakeCalls says whether the node has internal routes. If others may not be able to dial it, it then keeps its tunnels open.
func (n *Network) TakeCalls(takes bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.takesCalls != takes {
		n.takesCalls = takes
		n.reviewTunnelsLocked()
	}
}

// hasOpenAddress reports whether a node has an address that is not of a private network. A hostname may be.
func hasOpenAddress(peer subjects.Peer) bool {
	return slices.ContainsFunc(peer.Addresses, func(address string) bool {
		ap, err := netip.ParseAddrPort(address)
		return err == nil && !ap.Addr().IsPrivate()
	})
}

// Call opens a hop to any node, and returns once that has accepted the header. Whichever way it takes, only the two can read it.
func (n *Network) Call(ctx context.Context, node string, h Header) (net.Conn, error) {
	if link := n.Link(node); link != nil {
		return link.Dial(ctx, h)
	}
	conn, err := n.connect(ctx, node)
	if err != nil {
		return nil, fmt.Errorf("node %s cannot be reached: %w", node, err)
	}
	return conn, ask(ctx, conn, h)
}

// An attempt is how one way to a node has ended. A direct one has no edge.
type attempt struct {
	conn net.Conn
	edge string
	err  error
}

// connect tries a node's addresses and the edges side by side. The addresses have a lead, unless they lost the last time.
func (n *Network) connect(ctx context.Context, node string) (net.Conn, error) {
	n.mu.RLock()
	peer, known := n.peers[node]
	lastEdge := n.lastEdge[node]
	n.mu.RUnlock()
	if !known {
		return nil, errors.New("it is not in the fleet")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lead, endLead := context.WithTimeout(ctx, directLead)
	defer endLead()
	if lastEdge != "" {
		endLead()
	}

	attempts := make(chan attempt, 2)
	go func() {
		conn, _, err := n.dial(ctx, peer, peer.Addresses, protocol, nil)
		attempts <- attempt{conn: conn, err: err}
		if err != nil {
			endLead()
		}
	}()
	go func() {
		<-lead.Done()
		attempts <- n.throughEdges(ctx, peer, lastEdge)
	}()

	first := <-attempts
	if first.err == nil {
		cancel()
	}
	winner, other := first, <-attempts
	if first.err != nil {
		winner, other = other, first
	}
	if winner.err != nil {
		return nil, fmt.Errorf("%w; %w", other.err, winner.err)
	}
	if other.err == nil {
		hangUp(other.conn)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastEdge[node] = winner.edge
	return winner.conn, nil
}

// throughEdges tries each edge in turn, beginning with a favourite.
func (n *Network) throughEdges(ctx context.Context, peer subjects.Peer, favourite string) attempt {
	var edges []subjects.Peer
	n.mu.RLock()
	for _, name := range n.edges {
		if name == favourite {
			edges = slices.Insert(edges, 0, n.peers[name])
		} else if name != n.self {
			edges = append(edges, n.peers[name])
		}
	}
	n.mu.RUnlock()

	err := errors.New("there is no other edge to go through")
	for _, edge := range edges {
		if ctx.Err() != nil {
			break
		}
		var conn net.Conn
		conn, err = n.throughEdge(ctx, edge, peer)
		if err == nil {
			return attempt{conn: conn, edge: edge.Name}
		}
		err = fmt.Errorf("through the edge %s: %w", edge.Name, err)
	}
	return attempt{err: err}
}

func (n *Network) throughEdge(ctx context.Context, edge, peer subjects.Peer) (net.Conn, error) {
	outer, _, err := n.dial(ctx, edge, edge.Tunnel, TunnelProtocol, &Header{Kind: KindPass, To: peer.Name})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, bus.AddressTimeout)
	defer cancel()
	conn := tls.Client(outer, n.clientTLS(peer, protocol))
	if err := conn.HandshakeContext(ctx); err != nil {
		hangUp(outer)
		return nil, err
	}
	return conn, nil
}

// pass has an edge join a caller to a node. It has the key of neither, and so sees only their TLS.
func (n *Network) pass(conn net.Conn, node string) {
	defer conn.Close()
	client, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	if node == n.self {
		n.acceptPassed(conn, client)
		return
	}
	far, err := n.reach(node, Header{Kind: KindPass, Client: client})
	if err != nil {
		_ = Answer(conn, err) // it is closed either way
		return
	}
	defer far.Close()
	if err := Answer(conn, nil); err == nil {
		Splice(conn, far)
	}
}

// reach opens a hop from an edge, whether or not it has a link to the node.
func (n *Network) reach(node string, h Header) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(n.ctx, headerTimeout)
	defer cancel()
	if link := n.Link(node); link != nil {
		return link.Dial(ctx, h)
	}
	n.mu.RLock()
	peer := n.peers[node]
	n.mu.RUnlock()
	conn, _, err := n.dial(ctx, peer, peer.Addresses, protocol, &h)
	if err != nil {
		return nil, fmt.Errorf("the node has no tunnel to this edge's port 443, and %w", err)
	}
	return conn, nil
}

// acceptPassed serves what an edge passes on as if it had come to the node's address, from where the edge says.
func (n *Network) acceptPassed(conn net.Conn, client netip.AddrPort) {
	if err := Answer(conn, nil); err == nil {
		n.Accept(passedConn{conn, net.TCPAddrFromAddrPort(client)}, func() {})
	}
}

type passedConn struct {
	net.Conn
	client net.Addr
}

func (c passedConn) RemoteAddr() net.Addr { return c.client }
func (c passedConn) NetConn() net.Conn    { return c.Conn }
