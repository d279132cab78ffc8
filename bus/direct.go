package bus

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/subjects"
)

// DirectProtocol is the ALPN name under which a node's address takes an admin.
// After the handshake the node sends one line, empty or its refusal, and then speaks NATS.
const DirectProtocol = "mcp-direct/1"

// ServeDirect answers one user's calls on a connection, until it or ctx ends.
// The connection gets a NATS server of its own, which leads nowhere else.
func ServeDirect(ctx context.Context, conn net.Conn, user string, mux *Mux) error {
	opts := baseOptions("direct")
	opts.DontListen = true
	s, err := startServer(opts, newServerLog(mux.log))
	if err != nil {
		return err
	}
	defer s.Shutdown()
	nc, err := connectInProcess(s, mux.log)
	if err != nil {
		return err
	}
	defer nc.Close()
	stop, err := mux.Serve(nc, user)
	if err != nil {
		return err
	}
	defer stop()
	inner, err := s.InProcessConn()
	if err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "\n"); err != nil {
		return err
	}
	hangUp := func() {
		conn.Close()
		inner.Close()
	}
	defer context.AfterFunc(ctx, hangUp)()
	var copying sync.WaitGroup
	for _, pair := range [][2]net.Conn{{conn, inner}, {inner, conn}} {
		copying.Go(func() {
			_, _ = io.Copy(pair[0], pair[1]) // it ends when either side hangs up
			hangUp()
		})
	}
	copying.Wait()
	return nil
}

// DialDirect connects as an admin to the first of a node's addresses that works.
func DialDirect(
	ctx context.Context, node string, addresses []string, ca *x509.Certificate, user tls.Certificate,
) (*nats.Conn, error) {
	config := ClientTLS(ca, func(cert *x509.Certificate) error {
		if IdentityOf(cert) != (Identity{Kind: KindNode, Name: node}) {
			return errors.New("it is not node " + node)
		}
		return nil
	})
	config.Certificates, config.NextProtos = []tls.Certificate{user}, []string{DirectProtocol}
	conn, _, err := First(ctx, addresses, func(ctx context.Context, address string) (net.Conn, error) {
		return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	})
	if err != nil {
		return nil, subjects.Errorf(subjects.CodeUnreachable, "cannot reach node %s: %v", node, err)
	}
	direct := directConn{conn, bufio.NewReader(conn)}
	_ = conn.SetDeadline(time.Now().Add(silenceLimit)) // NATS sets its own from here on
	refusal, err := direct.reader.ReadSlice('\n')
	if err == nil && len(refusal) > 1 {
		err = subjects.Errorf(subjects.CodeDenied, "%s", bytes.TrimSpace(refusal))
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("node %s does not let you in: %w", node, err)
	}
	return nats.Connect("", nats.InProcessServer(direct), nats.NoReconnect(), nats.Timeout(silenceLimit))
}

type directConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c directConn) Read(p []byte) (int, error)       { return c.reader.Read(p) }
func (c directConn) InProcessConn() (net.Conn, error) { return c, nil }
