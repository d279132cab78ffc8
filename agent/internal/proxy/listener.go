package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/metacircular/mcp/agent/internal/datagram"
	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// acceptDelay is the pause after a failed accept, such as for want of file descriptors.
const acceptDelay = 50 * time.Millisecond

// A portID is a port as routes name it, whatever port_map makes of it.
type portID struct {
	number int
	udp    bool
}

func portOf(r subjects.Route) portID { return portID{r.Port, r.Mode == spec.ModeUDP} }

// A listener is a port that some routes need. It is open, at the port real, unless err is set.
type listener struct {
	socket io.Closer
	real   int
	err    error
	users  int
}

// Reserve opens the ports of routes ahead of them, until release.
func (p *Proxy) Reserve(routes ...subjects.Route) (release func(), err error) {
	routes = slices.DeleteFunc(slices.Clone(routes), func(r subjects.Route) bool { return r.NameOnly })
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range routes {
		p.retain(portOf(r))
		err = cmp.Or(err, p.listeners[portOf(r)].err)
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, r := range routes {
			p.release(portOf(r))
		}
	}, err
}

// Status returns a route's URL, with the port that is really open, and why it is not open if so.
func (p *Proxy) Status(r subjects.Route) subjects.RouteStatus {
	p.mu.RLock()
	defer p.mu.RUnlock()
	status, port := subjects.RouteStatus{Route: r.Brief()}, r.Port
	switch l := p.listeners[portOf(r)]; {
	case l == nil || r.NameOnly:
	case l.err != nil:
		status.Problem = l.err.Error()
	default:
		port = l.real
	}
	switch address := net.JoinHostPort(cmp.Or(r.Hostname, p.cfg.Network.Self()), strconv.Itoa(port)); {
	case spec.TakesPort(r.Mode):
		status.URL = r.Mode + "://" + address
	case port == spec.HTTPSPort:
		status.URL = "https://" + r.Hostname + r.Path
	default:
		status.URL = "https://" + address + r.Path
	}
	if route := p.find(Route{Route: r}.key()); route != nil && route.gateProblem != nil {
		status.Problem = cmp.Or(status.Problem, "nobody can sign in: "+route.gateProblem.Error())
	}
	return status
}

// Port returns where a TCP port that is in use is really open, and tries again to open it. It is 0 if that fails.
func (p *Proxy) Port(number int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	port := portID{number: number}
	if p.listeners[port] == nil || p.ctx.Err() != nil {
		return 0
	}
	p.retain(port)
	defer p.release(port)
	return p.listeners[port].real
}

// retain counts a user of a port, whether or not it can be opened. The caller has locked mu.
func (p *Proxy) retain(port portID) {
	l := p.listeners[port]
	if l == nil {
		l = new(listener)
		p.listeners[port] = l
	}
	l.users++
	if l.socket != nil {
		return
	}
	l.socket, l.real, l.err = p.listen(port)
	if l.err != nil && port == (portID{number: httpPort}) && l.users == 1 { // no route's status shows it
		p.cfg.Log.Warn("plain HTTP is not redirected", "err", l.err)
	}
}

func (p *Proxy) release(port portID) {
	l := p.listeners[port]
	l.users--
	if l.users > 0 {
		return
	}
	if l.socket != nil {
		l.socket.Close()
	}
	delete(p.listeners, port)
}

const dnsPort = 53

// listen opens a port where port_map has it, and serves it.
func (p *Proxy) listen(port portID) (socket io.Closer, real int, err error) {
	wanted, mapped := p.cfg.PortMap[port.number]
	if _, anyPort := p.cfg.PortMap[0]; !mapped && !anyPort {
		wanted = port.number
	}
	if port.udp && wanted == dnsPort && p.cfg.EngineHasDNS {
		return nil, 0, errors.New("podman needs port 53 for its containers; give the proxy one of the node's addresses with [proxy] bind")
	}
	socket, real, err = p.openPort(port, cmp.Or(wanted, p.chosen[port]))
	if wanted == 0 && err != nil {
		socket, real, err = p.openPort(port, 0)
	}
	name := "port " + strconv.Itoa(wanted)
	if port.udp {
		name = "UDP " + name
	}
	switch {
	case errors.Is(err, syscall.EACCES):
		return nil, 0, fmt.Errorf("the proxy may not listen on %s; "+
			"give mcp-agent CAP_NET_BIND_SERVICE, or move the port with [proxy] port_map", name)
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, 0, fmt.Errorf("the proxy cannot listen on %s, which something else has; "+
			"free it, or move the port with [proxy] port_map", name)
	case err != nil:
		return nil, 0, fmt.Errorf("the proxy cannot listen on %s: %w", name, err)
	}
	p.chosen[port] = real
	return socket, real, nil
}

func (p *Proxy) openPort(port portID, at int) (socket io.Closer, real int, err error) {
	name, address := strconv.Itoa(port.number), net.JoinHostPort(p.cfg.Bind, strconv.Itoa(at))
	if !port.udp {
		ln, err := p.cfg.Listen(name, address)
		if err != nil {
			return nil, 0, err
		}
		p.accept(ln, func(conn *clientConn) { p.serveConn(conn, port.number) })
		return ln, int(addrPort(ln.Addr()).Port()), nil
	}
	conn, err := p.cfg.ListenUDP(name+"/udp", address)
	if err != nil {
		return nil, 0, err
	}
	udp, err := datagram.NewPort(conn.(*net.UDPConn))
	if err != nil {
		return nil, 0, err
	}
	p.serveDatagrams(udp, func(from datagram.Origin, reply func([]byte)) datagram.Flow {
		return p.openSession(port.number, from, reply)
	})
	return udp, udp.Number(), nil
}

// accept serves a listener until it is closed. A connection lasts until serve returns or the proxy stops.
func (p *Proxy) accept(ln net.Listener, serve func(*clientConn)) {
	p.tasks.Go(func() {
		for <-p.serving; ; {
			conn, err := ln.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				p.sparingLog.Warn("could not accept a connection", "addr", ln.Addr(), "err", err)
				if !bus.Sleep(p.ctx, acceptDelay) {
					return
				}
				continue
			}
			c := &clientConn{Conn: tcp.New(conn), client: addrPort(conn.RemoteAddr())}
			c.ctx, c.cancel = context.WithCancel(p.ctx)
			c.touch()
			p.countConn(c)
			p.tasks.Go(func() {
				defer p.limiter.remove(c)
				defer c.Close()
				defer context.AfterFunc(c.ctx, func() { conn.Close() })()
				serve(c)
			})
		}
	})
}
