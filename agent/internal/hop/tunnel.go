package hop

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// TunnelProtocol is the ALPN name under which an edge's port 443 takes a node.
const TunnelProtocol = "mcp-tunnel/1"

// reviewTunnelsLocked keeps a tunnel to each edge that has no direct link, while there is a route to offer,
// or one that other nodes could call in no other way.
func (n *Network) reviewTunnelsLocked() {
	wanted, isNeeded := map[string]bool{}, len(n.offers) > 0 || n.takesCalls && !hasOpenAddress(n.peers[n.self])
	for _, edge := range n.edges {
		wanted[edge] = isNeeded && edge != n.self && n.offering.Err() == nil
	}
	for up := range n.uplinks {
		wanted[up.edge] = wanted[up.edge] && !up.direct
	}
	for edge, stop := range n.tunnels {
		if !wanted[edge] {
			stop()
			delete(n.tunnels, edge)
		}
	}
	for edge, ok := range wanted {
		if ok && n.tunnels[edge] == nil {
			ctx, stop := context.WithCancel(n.offering)
			n.tunnels[edge] = stop
			n.tasks.Go(func() { n.keepTunnel(ctx, edge) })
		}
	}
}

func (n *Network) keepTunnel(ctx context.Context, edge string) {
	var worked, reported string
	for pause, ok := pauses(), true; ok; ok = bus.Sleep(ctx, pause()) {
		n.mu.RLock()
		peer := n.peers[edge]
		n.mu.RUnlock()
		addresses, id := peer.Tunnel, rand.Text()
		if slices.Contains(addresses, worked) {
			addresses = bus.Addresses(append([]string{worked}, addresses...)...)
		}
		conn, address, err := n.dial(ctx, peer, addresses, TunnelProtocol, &Header{Kind: KindLink, Link: id})
		if err == nil {
			worked, reported, pause = address, "", pauses()
			n.log.Info("opened a tunnel", "edge", edge, "address", address)
			over := make(chan error, 2)
			n.tasks.Go(func() { over <- n.serveTunnel(ctx, conn, peer, id, sync.OnceFunc(func() { over <- nil })) })
			err = <-over
		}
		if ctx.Err() == nil && err != nil && err.Error() != reported {
			reported = err.Error()
			n.log.Warn("no tunnel to an edge; still trying", "edge", edge, "err", err)
		}
	}
}

// serveTunnel opens a connection for each that the edge wants, to the very IP that the link has.
func (n *Network) serveTunnel(ctx context.Context, conn net.Conn, edge subjects.Peer, id string, edgeLeaves func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	release, err := n.admit(conn, welcomeEdge)
	defer release()
	if err != nil {
		hangUp(conn)
		return err
	}
	opening, stopOpening := context.WithCancel(ctx)
	defer stopOpening()
	address, handshakes := []string{conn.RemoteAddr().String()}, newPace()
	open := func() {
		for pause := pauses(); handshakes.begin(opening); bus.Sleep(opening, pause()) {
			began := time.Now()
			spare, _, err := n.dial(ctx, edge, address, TunnelProtocol, &Header{Kind: KindSpare, Link: id})
			handshakes.end(time.Since(began), err == nil)
			if err == nil {
				n.serveSpare(ctx, spare)
				return
			}
		}
	}
	n.tasks.Go(open) // to wait until the edge asks would cost the first request a round trip
	return n.serveLink(ctx, conn, edge.Name, func(m message) {
		if m.Leaving {
			stopOpening() // its successor would take the connections, and refuse them
			edgeLeaves()
			return
		}
		for range min(m.Want, maxWanted) {
			n.tasks.Go(open)
		}
	})
}

// maxWanted is more than an edge has clients.
const maxWanted = 1 << 16

// serveSpare waits, as long as the link lasts, for the edge to make a hop of a connection.
func (n *Network) serveSpare(link context.Context, conn net.Conn) {
	defer conn.Close()
	probeSeldom(conn)
	defer context.AfterFunc(n.ctx, func() { hangUp(conn) })()
	release, err := n.admit(conn, welcomeEdge)
	defer release()
	waiting := context.AfterFunc(link, func() { hangUp(conn) })
	var h Header
	if err == nil {
		err = readFrame(conn, &h)
	}
	if waiting() && err == nil {
		n.serveHop(conn, h)
	}
}

// AcceptTunnel serves a connection that a node made to this edge's port 443. It calls trusted once it knows the node.
func (n *Network) AcceptTunnel(raw Conn, trusted func()) {
	conn := n.handshake(raw, TunnelProtocol)
	if conn == nil {
		return
	}
	release, refusal := n.admit(conn, welcomeNode)
	defer release()
	if refusal == nil && n.Fleet().ConfineNodes {
		refusal = n.checkBackend(conn.RemoteAddr().String())
	}
	h, err := readHeader(conn)
	if err == nil && refusal == nil && h.Kind == KindPass {
		n.pass(conn, h.To)
		return
	}
	n.mu.Lock()
	peer := n.peers[bus.IdentityOf(certificateOf(conn)).Name]
	r := n.remoteLocked(peer.Name)
	l := r.tunnel
	n.mu.Unlock()
	if refusal == nil && h.Kind != KindLink && (h.Kind != KindSpare || l == nil || l.id != h.Link) {
		refusal = errors.New("there is no such tunnel")
	}
	if err != nil || Answer(conn, refusal) != nil || refusal != nil {
		return
	}
	trusted()
	if h.Kind == KindSpare {
		l.keepSpare(conn, raw.Done())
	} else if l, err := n.newLink(n.ctx, peer, conn,
		subjects.Path{Kind: subjects.PathTunnel, Address: conn.RemoteAddr().String()}); err == nil {
		l.id = h.Link
		l.wanted.Store(int64(sparesFor(raw.Socket().RoundTrip(), len(n.tunnelsIn()))))
		n.install(r, &r.tunnel, l)
		n.uninstall(r, &r.tunnel, l, l.run(conn))
	}
}
