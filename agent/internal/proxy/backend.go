package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// dialBackend connects to the backend of a manual route, always with verified TLS. The link to the master has its own.
func (p *Proxy) dialBackend(ctx context.Context, b subjects.Backend, protocols ...string) (net.Conn, error) {
	if b.Master {
		return p.cfg.DialMaster(ctx)
	}
	roots := x509.NewCertPool()
	if b.CA != "" {
		roots.AppendCertsFromPEM([]byte(b.CA))
	} else {
		roots = p.roots()
	}
	dialer := tls.Dialer{NetDialer: p.cfg.Network.BackendDialer(),
		Config: &tls.Config{
			MinVersion: tls.VersionTLS12,
			RootCAs:    roots,
			ServerName: cmp.Or(b.ServerName, b.Hostname),
			NextProtos: protocols,
		}}
	conn, _, err := bus.First(ctx, []string{b.Address()}, func(ctx context.Context, address string) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", address)
	})
	return conn, err
}

// roots returns a new pool of the node's own and the cluster's.
func (p *Proxy) roots() *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AddCert(p.cfg.Network.CA())
	return roots
}

// backendTransport returns the transport of one manual route.
func (p *Proxy) backendTransport(b subjects.Backend) *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: appIdleTimeout, DisableCompression: true,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dialBackend(ctx, b) }}
}
