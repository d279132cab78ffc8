package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/metacircular/mcp/agent/internal/datagram"
	"github.com/metacircular/mcp/agent/internal/hop"
)

// ForwardPrefix starts the names under which the sockets of a Forward are opened.
const ForwardPrefix = "forward "

// A Forward is a port of the node that the engine may not open itself.
// The agent opens it, and passes all on to a port that it may.
type Forward struct {
	From, To netip.AddrPort
	UDP      bool
}

// A forwarder is an open Forward.
type forwarder struct {
	socket io.Closer
	to     atomic.Pointer[netip.AddrPort]
}

// SetForwards replaces an owner's forwards. One that cannot be opened is left out, and the next call tries it again.
func (p *Proxy) SetForwards(owner string, forwards []Forward) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	targets := map[Forward]netip.AddrPort{}
	for _, f := range forwards {
		targets[Forward{From: f.From, UDP: f.UDP}] = f.To
	}
	open := map[Forward]*forwarder{}
	for port, f := range p.forwards[owner] {
		if to, wanted := targets[port]; wanted {
			f.to.Store(&to)
			open[port] = f
		} else {
			f.socket.Close()
		}
	}
	var errs []error
	for port, to := range targets {
		if open[port] != nil {
			continue
		}
		f, err := p.openForward(port, to)
		if err != nil {
			errs = append(errs, fmt.Errorf("the agent could not open %v for the engine: %w", port.From, err))
			continue
		}
		open[port] = f
	}
	p.forwards[owner] = open
	if len(open) == 0 {
		delete(p.forwards, owner)
	}
	return errors.Join(errs...)
}

func (p *Proxy) openForward(port Forward, to netip.AddrPort) (*forwarder, error) {
	f := new(forwarder)
	f.to.Store(&to)
	if port.UDP {
		socket, err := p.cfg.ListenUDP(ForwardPrefix+"udp", port.From.String())
		if err != nil {
			return nil, err
		}
		relay, err := datagram.NewPort(socket.(*net.UDPConn))
		if err != nil {
			return nil, err
		}
		f.socket = relay
		p.serveDatagrams(relay, func(_ datagram.Origin, reply func([]byte)) datagram.Flow {
			return datagram.Dial(func() string { return f.to.Load().String() }, reply)
		})
		return f, nil
	}
	ln, err := p.cfg.Listen(ForwardPrefix+"tcp", port.From.String())
	if err != nil {
		return nil, err
	}
	f.socket = ln
	p.accept(ln, f.pass)
	return f, nil
}

func (f *forwarder) pass(conn *clientConn) {
	app, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(conn.ctx, "tcp", f.to.Load().String())
	if err != nil {
		return
	}
	defer app.Close()
	defer context.AfterFunc(conn.ctx, func() { app.Close() })()
	hop.Splice(conn, app)
}
