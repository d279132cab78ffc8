package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// A Zone is what the node knows of the fleet's internal names.
type Zone interface {
	// Lookup returns a name's record, which has no nodes if there is none.
	Lookup(name string) subjects.Record
	// Callee returns the name that an address stands for, and the service whose network that is in. Both are "" for any other.
	Callee(address, client netip.Addr) (name, caller string)
	// MayRunOn reports whether a service is placed on a node.
	MayRunOn(service, node string) bool
}

// The pause between the attempts of a call grows from the first to the second.
const firstCallPause, longestCallPause = 25 * time.Millisecond, 500 * time.Millisecond

// ServeCalls serves a port that is open at the addresses which internal names have in the services' networks, until it is closed.
func (p *Proxy) ServeCalls(port int, ln net.Listener) {
	p.accept(ln, func(conn *clientConn) {
		var name string
		name, conn.caller = p.cfg.Zone.Callee(addrPort(conn.LocalAddr()).Addr(), conn.client.Addr())
		record := p.cfg.Zone.Lookup(name)
		if slices.Contains(record.TCPPorts, port) || slices.Contains(record.Ports, port) {
			p.call(conn, name, port)
		}
	})
}

// call takes a container's connection to wherever a name leads. It waits while that moves, or cannot be reached.
func (p *Proxy) call(conn *clientConn, name string, port int) {
	h := hop.Header{Kind: hop.KindRelay, Name: name, Port: port, From: conn.caller}
	err := p.callOnce(conn, h)
	if err != nil && !hop.IsFinal(err) {
		err = p.callAgain(conn, h, err)
	}
	if err != nil {
		p.sparingLog.Warn("a call failed", "from", conn.caller, "to", name, "port", port, "err", err)
	}
}

func (p *Proxy) callAgain(conn *clientConn, h hop.Header, err error) error {
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		return err
	}
	deadline := time.Now().Add(waitLimit)
	for pause := firstCallPause; time.Now().Before(deadline) && bus.Sleep(conn.ctx, pause); pause = min(2*pause, longestCallPause) {
		err = p.callOnce(conn, h)
		if err == nil || hop.IsFinal(err) {
			break
		}
	}
	return err
}

// callOnce tries each of a name's nodes. After an error nothing has been sent; without one, the call is over.
func (p *Proxy) callOnce(conn *clientConn, h hop.Header) error {
	nodes := p.nodesOf(h.Name)
	var passing, final error
	for i, node := range nodes {
		h.NoWait = i < len(nodes)-1
		err := p.callNode(conn, node, h)
		switch {
		case err == nil:
			return nil
		case hop.IsFinal(err):
			final = err
		default:
			passing = err
		}
	}
	return cmp.Or[error](passing, final, hop.Final{Cause: errors.New("there is no such name any more")})
}

// nodesOf returns a name's nodes in the order to try them: this one, and then the others at random.
func (p *Proxy) nodesOf(name string) []string {
	nodes := slices.Clone(p.cfg.Zone.Lookup(name).Nodes)
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	if i := slices.Index(nodes, p.cfg.Network.Self()); i > 0 {
		nodes[0], nodes[i] = nodes[i], nodes[0]
	}
	return nodes
}

func (p *Proxy) callNode(conn *clientConn, node string, h hop.Header) error {
	if node == p.cfg.Network.Self() {
		return p.takeCall(conn, h, func() error { return nil })
	}
	ctx, cancel := context.WithTimeout(conn.ctx, waitLimit)
	defer cancel()
	far, err := p.cfg.Network.Call(ctx, node, h)
	if err != nil {
		return fmt.Errorf("%s: %w", node, err)
	}
	defer far.Close()
	defer context.AfterFunc(conn.ctx, func() { far.Close() })()
	hop.Splice(conn, far)
	return nil
}
