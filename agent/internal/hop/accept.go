package hop

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/metacircular/mcp/bus"
)

// Handlers have a connection to the node's address until they return.
type Handlers struct {
	// Edge gets a hop, which it must Answer.
	Edge  func(net.Conn, Header)
	Admin func(ctx context.Context, conn net.Conn, user string)
}

// Accept serves one connection to the node's address.
func (n *Network) Accept(ctx context.Context, raw net.Conn, handle Handlers) {
	conn := tls.Server(raw, n.serverTLS(protocol, bus.DirectProtocol))
	defer conn.Close()
	handshake, cancel := context.WithTimeout(ctx, headerTimeout)
	defer cancel()
	if err := conn.HandshakeContext(handshake); err != nil {
		n.log.Info("TLS handshake failed on the node's address", "client", raw.RemoteAddr(), "err", err)
		return
	}
	cert, direct := conn.ConnectionState().PeerCertificates[0], conn.ConnectionState().NegotiatedProtocol == bus.DirectProtocol
	release, refusal := n.admit(conn, cert)
	defer release()
	id := bus.IdentityOf(cert)
	if direct != (id.Kind == bus.KindUser) {
		refusal = fmt.Errorf("that protocol is not for a %s", id.Kind)
	}
	if refusal != nil {
		n.log.Warn("refused a connection on the node's address", "client", raw.RemoteAddr(), "err", refusal)
	}
	if direct && refusal != nil {
		fmt.Fprintln(conn, refusal)
	} else if direct {
		handle.Admin(ctx, conn, id.Name)
	} else if h, err := readHeader(conn); refusal != nil {
		_ = Answer(conn, refusal) // it is closed either way
	} else if err == nil {
		handle.Edge(conn, h)
	}
}

// admit lets an edge or admin in until release, or until SetFleet drops it.
func (n *Network) admit(conn net.Conn, cert *x509.Certificate) (release func(), err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.accepted[conn] = cert
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.accepted, conn)
	}, n.welcomeLocked(cert)
}

// welcomeLocked takes edges and admins. No other user has a certificate.
func (n *Network) welcomeLocked(cert *x509.Certificate) error {
	if id := bus.IdentityOf(cert); id.Kind == bus.KindUser {
		if n.fleet.Version == "" {
			return errors.New("it has not heard from the master which users were removed")
		} else if slices.Contains(n.fleet.RemovedKeys, bus.Fingerprint(cert)) {
			return fmt.Errorf("the user %s has been removed", id.Name)
		}
		return nil
	}
	p, err := n.memberLocked(cert)
	if err == nil && !p.Edge {
		err = fmt.Errorf("node %s is not an edge", p.Name)
	}
	return err
}
