package proxy

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/datagram"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects/spec"
)

// serveDatagrams serves a port until it is closed.
func (p *Proxy) serveDatagrams(socket *datagram.Port, open func(from datagram.Origin, reply func([]byte)) datagram.Flow) {
	p.tasks.Go(func() {
		<-p.serving
		socket.Run(p.ctx, open)
	})
}

// openSession is for a new client of one of the node's udp ports.
func (p *Proxy) openSession(port int, from datagram.Origin, reply func([]byte)) datagram.Flow {
	client := &clientConn{client: netip.AddrPortFrom(from.Client.Addr().Unmap().WithZone(""), from.Client.Port())}
	route := p.lookup(udpKey(port))
	if route == nil || route.Paused || !p.admits(route, client) || !p.admitSession(route, client) {
		return nil
	}
	return p.whileRulesLast(route, p.openFlow(route, reply))
}

func (p *Proxy) openFlow(route *Route, reply func([]byte)) datagram.Flow {
	if len(route.Nodes) == 0 {
		return p.dialInstance(route.key(), reply)
	}
	up, ok := p.choose(route, nil)
	if !ok {
		return nil
	}
	if up.link == nil {
		return p.dialInstance(edgeKey(route.name), reply)
	}
	return p.openOnTrunk(up.link.Path.To, hop.Header{Kind: hop.KindDatagrams, Route: route.name, Guards: route.Guards}, reply)
}

// A ruledFlow ends when its route's rules or nodes change. A session has no end of its own, so its client would never meet the new ones.
type ruledFlow struct {
	datagram.Flow
	proxy *Proxy
	route *Route
}

func (p *Proxy) whileRulesLast(route *Route, flow datagram.Flow) datagram.Flow {
	if flow == nil {
		return nil
	}
	return &ruledFlow{flow, p, route}
}

func (f *ruledFlow) Send(data []byte) bool {
	select {
	case <-f.route.replaced:
		now := f.proxy.lookup(f.route.key())
		if now == nil || !reflect.DeepEqual(now.Route, f.route.Route) {
			return false
		}
		f.route = now
	default:
	}
	return f.Flow.Send(data)
}

func (p *Proxy) admitSession(route *Route, client *clientConn) bool {
	if err := p.checkConn(route, client); err != nil {
		return false
	}
	route.meter.count(time.Now(), served)
	return true
}

// dialInstance returns a flow that lasts while a route leads to the same instance, or nil if it leads to none.
func (p *Proxy) dialInstance(k key, reply func([]byte)) datagram.Flow {
	return datagram.Dial(func() string {
		if route := p.lookup(k); route != nil {
			return route.Addr
		}
		return ""
	}, reply)
}

func (p *Proxy) openOnTrunk(node string, h hop.Header, reply func([]byte)) datagram.Flow {
	return p.trunks.Open(p.ctx, fmt.Sprintln(node, h), func(ctx context.Context) (net.Conn, error) {
		conn, err := p.cfg.Network.Call(ctx, node, h)
		if err != nil {
			p.sparingLog.Warn("datagrams are dropped", "node", node, "route", h.Route+h.Name, "err", err)
		}
		return conn, err
	}, reply)
}

// ServeUDPCalls is ServeCalls for a udp port. A container can forge a datagram's source,
// so isOn must say whether an interface is the one on a service's network.
func (p *Proxy) ServeUDPCalls(port int, socket *datagram.Port, isOn func(service string, iface int) bool) {
	p.serveDatagrams(socket, func(from datagram.Origin, reply func([]byte)) datagram.Flow {
		asked, iface := from.Asked()
		name, caller := p.cfg.Zone.Callee(asked, from.Client.Addr())
		nodes := p.nodesOf(name)
		if len(nodes) == 0 || !isOn(caller, iface) || !slices.Contains(p.cfg.Zone.Lookup(name).UDPPorts, port) {
			return nil
		}
		if nodes[0] != p.cfg.Network.Self() {
			return p.openOnTrunk(nodes[0], hop.Header{Kind: hop.KindRelayDatagrams, Name: name, Port: port, From: caller}, reply)
		}
		route := p.lookup(callKey(spec.ModeUDP, name, port))
		if route == nil || !p.admitSession(route, &clientConn{client: from.Client, caller: caller}) {
			return nil
		}
		return p.whileRulesLast(route, p.dialInstance(route.key(), reply))
	})
}

// serveTrunk takes the sessions that another node has for one route. It hangs up when there is no instance for them,
// or the route is no longer open to that node, which then looks for another.
func (p *Proxy) serveTrunk(conn net.Conn, h hop.Header) {
	client := &clientConn{client: addrPort(conn.RemoteAddr())}
	_, err := p.routeOfTrunk(h, client)
	if answerErr := hop.Answer(conn, err); err != nil || answerErr != nil {
		return
	}
	ctx, hangUp := context.WithCancel(p.taking)
	defer hangUp()
	datagram.ServeTrunk(ctx, conn, func(reply func([]byte)) datagram.Flow {
		route, err := p.routeOfTrunk(h, client)
		if err != nil {
			hangUp()
			return nil
		}
		if route.ForCalls && !p.admitSession(route, client) { // an edge has applied the rules itself
			return nil
		}
		return p.whileRulesLast(route, p.dialInstance(route.key(), reply))
	})
}

// routeOfTrunk also fills in the client's caller.
func (p *Proxy) routeOfTrunk(h hop.Header, client *clientConn) (route *Route, err error) {
	if h.Kind == hop.KindDatagrams {
		route = p.lookup(edgeKey(h.Route))
	} else {
		route = p.lookup(callKey(spec.ModeUDP, h.Name, h.Port))
	}
	switch {
	case route == nil || route.Mode != spec.ModeUDP:
		return nil, errNoRoute
	case route.Instance == nil:
		return nil, errNoInstance
	case route.ForEdges && !route.trusts(h.Guards):
		return nil, errStaleEdge
	case route.ForEdges:
		return route, nil
	}
	client.caller, err = p.callerOf(h)
	if err != nil {
		return nil, err
	}
	return route, p.checkFrom(route, client.caller)
}
