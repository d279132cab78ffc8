package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects/spec"
)

// serveRelay serves a call from another node. Its client is that node, which speaks only for itself.
func (p *Proxy) serveRelay(conn net.Conn, h hop.Header) {
	c := &clientConn{Conn: conn, client: addrPort(conn.RemoteAddr())}
	c.ctx, c.cancel = context.WithCancel(p.ctx)
	defer c.Close()
	var err error
	c.caller, err = p.callerOf(h)
	if err == nil {
		err = p.takeCall(c, h, func() error { return hop.Answer(conn, nil) })
	}
	if err != nil {
		_ = hop.Answer(conn, err) // the caller reports a missing answer
	}
}

// callerOf returns the service that another node calls for. A node may name only those that are placed on it.
// Where that makes no difference, the call need not wait for news of a deploy.
func (p *Proxy) callerOf(h hop.Header) (string, error) {
	if h.From != "" && p.cfg.Zone.MayRunOn(h.From, h.Node) {
		return h.From, nil
	}
	if h.From != "" && len(p.cfg.Zone.Lookup(h.Name).From) > 0 {
		return "", fmt.Errorf("%.70s is not known to run on %s", h.From, h.Node)
	}
	return "", nil
}

// takeCall serves a call to one of this node's names, and calls accept before it sends anything.
// After an error, the connection is untouched.
func (p *Proxy) takeCall(conn *clientConn, h hop.Header, accept func() error) error {
	if route := p.lookup(callKey(spec.ModeTCP, h.Name, h.Port)); route != nil {
		return p.takeTCPCall(conn, route, h, accept)
	}
	if s := p.site(h.Port, h.Name); h.Name != "" && (s == nil || s.first.IsRelay) {
		return errNoRoute
	}
	if err := accept(); err == nil {
		conn.isCall = true
		p.serveConn(conn, h.Port)
	}
	return nil
}

func (p *Proxy) takeTCPCall(conn *clientConn, route *Route, h hop.Header, accept func() error) error {
	if err := p.checkConn(route, conn); err != nil {
		return hop.Final{Cause: err}
	}
	began := time.Now()
	h.Client, h.Server = conn.client, addrPort(conn.LocalAddr())
	app, release, err := p.openInstance(conn.ctx, route.key(), h)
	if errors.Is(err, errNoRoute) { // it has just left
		return err
	}
	route.meter.count(began, failedIf(err != nil))
	if err != nil {
		return hop.Final{Cause: err}
	}
	defer release()
	if err := accept(); err == nil {
		p.carry(conn, app, route, began)
	}
	return nil
}
