package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects/spec"
)

const handshakeTimeout = 10 * time.Second

// serveConn decides what a new connection is.
func (p *Proxy) serveConn(conn *clientConn, port int) {
	conn.port = port
	if route := p.visible(port, "", conn); route != nil {
		p.serveStream(conn, route)
		return
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout)) // on a closed connection the next read fails
	hello, err := conn.peekHello()
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain && port == httpPort {
		_ = conn.SetDeadline(time.Time{})
		p.front.serve(conn, func(c net.Conn) net.Conn { return p.countHeads(c) })
		return
	}
	if err != nil {
		p.handshakeFailed(conn, err)
		return
	}
	if port == spec.HTTPSPort && slices.Contains(hello.SupportedProtos, hop.TunnelProtocol) {
		_ = conn.SetDeadline(time.Time{})
		p.cfg.Network.AcceptTunnel(conn, func() { p.limiter.remove(conn) })
		return
	}
	if route := p.visible(port, spec.NormalHostname(hello.ServerName), conn); route != nil && route.Mode == spec.ModeL4 {
		_ = conn.SetDeadline(time.Time{})
		p.serveStream(conn, route)
		return
	}
	p.front.serve(conn, p.terminateTLS)
}

// terminateTLS returns the connection that net/http is to serve, or nil if nothing is left for it.
func (p *Proxy) terminateTLS(conn net.Conn) net.Conn {
	secure := tls.Server(conn, p.tls)
	if err := secure.HandshakeContext(p.ctx); err != nil {
		p.handshakeFailed(clientOf(conn), err)
		return nil
	}
	_ = conn.SetDeadline(time.Time{})                        // on a closed connection the next read fails
	if secure.ConnectionState().NegotiatedProtocol == "h2" { // which bounds the number of headers by their size
		return secure
	}
	rest := p.front.serveInline(p.ctx, secure)
	if rest == nil {
		return nil
	}
	return secureHeadCounter{p.countHeads(rest), secure}
}

func (p *Proxy) handshakeFailed(conn *clientConn, err error) {
	if conn.spoke { // else it only looked whether the port is open, or opened it ahead of need
		p.sparingLog.Info("TLS handshake failed", "client", conn.client, "port", conn.port, "err", err)
	}
}

func (p *Proxy) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	conn, name := clientOf(hello.Conn), spec.NormalHostname(hello.ServerName)
	if name == "" {
		return nil, errors.New("the client sent no server name")
	}
	route := p.visible(conn.port, name, conn)
	if route == nil {
		return nil, fmt.Errorf("no route for %.300q is open to this client", name)
	}
	if cert := p.cfg.Certs.Get(route.Hostname); cert != nil {
		return cert, nil
	}
	return nil, fmt.Errorf("there is no certificate for %s yet", name)
}

var errPeeked = errors.New("the ClientHello has been read")

// peekHello has crypto/tls parse the ClientHello, and leaves its bytes to be read again.
func (c *clientConn) peekHello() (hello *tls.ClientHelloInfo, err error) {
	var seen bytes.Buffer
	err = tls.Server(peeker{c.Conn, io.TeeReader(c, &seen)}, &tls.Config{
		GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = h
			return nil, errPeeked
		},
	}).Handshake()
	c.unread, c.spoke = append(seen.Bytes(), c.unread...), seen.Len() > 0
	if hello != nil {
		return hello, nil
	}
	return nil, err
}

// A peeker is a connection that records what is read and sends nothing.
type peeker struct {
	net.Conn
	reader io.Reader
}

func (p peeker) Read(b []byte) (int, error) { return p.reader.Read(b) }
func (peeker) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }

// serveHop serves a connection from another node.
func (p *Proxy) serveHop(conn net.Conn, h hop.Header) {
	p.hops.Add(1)
	defer p.hops.Add(-1)
	switch h.Kind {
	case hop.KindHTTP:
		if err := hop.Answer(conn, nil); err == nil {
			p.back.serve(conn, func(c net.Conn) net.Conn { return p.back.serveInline(p.ctx, c) })
		}
	case hop.KindStream:
		if route := p.lookup(edgeKey(h.Route)); route != nil && !route.trusts(h.Guards) {
			_ = hop.Answer(conn, errStaleEdge) // the edge reports a missing answer
			return
		}
		app, release, err := p.openInstance(p.ctx, edgeKey(h.Route), h)
		if answerErr := hop.Answer(conn, err); err == nil {
			defer release()
			defer context.AfterFunc(p.ctx, func() { app.Close() })()
			if answerErr == nil {
				hop.Splice(conn, app)
			}
		}
	case hop.KindRelay:
		p.serveRelay(conn, h)
	case hop.KindDatagrams, hop.KindRelayDatagrams:
		p.serveTrunk(conn, h)
	case hop.KindCheck:
		_ = hop.Answer(conn, p.offers(h.Route)) // the edge reports a missing answer
	default:
		_ = hop.Answer(conn, fmt.Errorf("this agent does not know hops of kind %.40q", h.Kind))
	}
}
