package hop

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/bus"
)

// Handlers have a connection until they return.
type Handlers struct {
	// Edge gets a hop, which it must Answer.
	Edge  func(net.Conn, Header)
	Admin func(ctx context.Context, conn net.Conn, user string)
}

// A Conn is a connection that tells when it has been closed.
type Conn interface {
	net.Conn
	Done() <-chan struct{}
	Socket() *tcp.Conn
}

// Accept serves one connection to the node's address. It calls trusted once it knows the other end.
func (n *Network) Accept(raw net.Conn, trusted func()) {
	conn := n.handshake(raw, protocol, bus.DirectProtocol)
	if conn == nil {
		return
	}
	defer conn.Close()
	name := bus.IdentityOf(certificateOf(conn)).Name
	h, welcome := Header{}, welcome(welcomeAdmin)
	direct := conn.ConnectionState().NegotiatedProtocol == bus.DirectProtocol
	if !direct {
		var err error
		if h, err = readHeader(conn); err != nil {
			return
		}
		welcome = welcomeEdge
		if h.isCall() {
			welcome = welcomeNode
		}
	}
	release, refusal := n.admit(conn, welcome)
	defer release()
	if refusal != nil {
		n.sparingLog.Warn("refused a connection on the node's address", "client", raw.RemoteAddr(), "err", refusal)
	} else {
		trusted()
	}
	switch {
	case direct && refusal != nil:
		fmt.Fprintln(conn, refusal)
	case direct:
		n.handlers.Admin(n.ctx, conn, name)
	case refusal != nil:
		_ = Answer(conn, refusal) // it is closed either way
	case h.Kind != KindLink:
		n.serveHop(conn, h)
	case Answer(conn, nil) == nil:
		_ = n.serveLink(n.offering, conn, name, nil) // the edge reports a link that it loses
	}
}

// serveHop takes a hop from a node that is welcome.
func (n *Network) serveHop(conn net.Conn, h Header) {
	if h.Kind == KindPass {
		n.acceptPassed(conn, h.Client)
		return
	}
	h.Node = bus.IdentityOf(certificateOf(conn)).Name
	n.handlers.Edge(conn, h)
}

// handshake returns nil if it fails.
func (n *Network) handshake(raw net.Conn, protocols ...string) *tls.Conn {
	conn := tls.Server(raw, n.serverTLS(protocols...))
	ctx, cancel := context.WithTimeout(n.ctx, headerTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		n.sparingLog.Info("TLS handshake failed", "client", raw.RemoteAddr(), "protocol", protocols[0], "err", err)
		return nil
	}
	return conn
}

func certificateOf(conn net.Conn) *x509.Certificate {
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
}

// A welcome judges a certificate by the fleet, with Network.mu locked.
type welcome func(*Network, *x509.Certificate) error

// admit lets a connection in until release, or until SetFleet finds it no longer welcome.
func (n *Network) admit(conn net.Conn, w welcome) (release func(), err error) {
	cert := certificateOf(conn)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.admitted[conn] = func() error { return w(n, cert) }
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.admitted, conn)
	}, w(n, cert)
}

// welcomeAdmin takes any user, since only admins have certificates.
func welcomeAdmin(n *Network, cert *x509.Certificate) error {
	switch id := bus.IdentityOf(cert); {
	case id.Kind != bus.KindUser:
		return fmt.Errorf("that protocol is not for a %s", id.Kind)
	case n.fleet.Version == "":
		return errors.New("it has not heard from the master which users were removed")
	case slices.Contains(n.fleet.RemovedKeys, bus.Fingerprint(cert)):
		return fmt.Errorf("the user %s has been removed", id.Name)
	}
	return nil
}

// welcomeNode goes by the key, which tells a node from an earlier one of the same name that was removed.
func welcomeNode(n *Network, cert *x509.Certificate) error {
	id := bus.IdentityOf(cert)
	if id.Kind != bus.KindNode || n.peers[id.Name].Key != bus.Fingerprint(cert) {
		return fmt.Errorf("%s %q is not a node of the fleet", id.Kind, id.Name)
	}
	return nil
}

func welcomeEdge(n *Network, cert *x509.Certificate) error {
	err := welcomeNode(n, cert)
	if name := bus.IdentityOf(cert).Name; err == nil && !n.peers[name].Edge {
		err = fmt.Errorf("node %s is not an edge", name)
	}
	return err
}
