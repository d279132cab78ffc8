package lab

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
)

// A Browser is an HTTP client that trusts only a cluster's CA, and for which every name leads to one node.
type Browser struct {
	*http.Client
	Transport *http.Transport
	// From is the machine that it is on, and IP the address that it dials.
	From *Machine
	IP   string

	t testing.TB
}

// Browser returns a client on the lab's outside that dials a node.
func (c *Cluster) Browser(n *Node) *Browser {
	b := &Browser{From: c.lab.Outside, IP: n.Machine.IP, t: c.t}
	b.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: c.Roots()}, DialContext: b.Dial, DisableKeepAlives: true}
	b.Client = &http.Client{Transport: b.Transport, Timeout: Patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	c.t.Cleanup(b.Transport.CloseIdleConnections)
	return b
}

// Roots returns a pool of the cluster's CA alone.
func (c *Cluster) Roots() *x509.CertPool {
	root, err := os.ReadFile(c.CA)
	Check(c.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	return roots
}

// Dial connects to the node, on the port of an address.
func (b *Browser) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	_, port, _ := net.SplitHostPort(address)
	if moved, ok := map[string]int{"443": localHTTPSPort, "80": 8080}[port]; ok && !b.From.lab.isolated {
		port = strconv.Itoa(moved)
	}
	return b.From.Dial(ctx, network, net.JoinHostPort(b.IP, port))
}

// Fetch returns the trimmed body of a URL, or an error if the status is not 200.
func (b *Browser) Fetch(url string) (string, error) { return Body(b.Get(url)) }

// Body reads a reply as Fetch does.
func Body(res *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err == nil && res.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %.500s", res.Request.Method, res.Request.URL, res.Status, body)
	}
	return strings.TrimSpace(string(body)), err
}

// Must is Fetch for a URL that must work.
func (b *Browser) Must(url string) string {
	b.t.Helper()
	body, err := b.Fetch(url)
	Check(b.t, err)
	return body
}

// Await waits until a URL gives a body.
func (b *Browser) Await(url, want string) {
	b.t.Helper()
	Await(b.t, func() error {
		body, err := b.Fetch(url)
		if err != nil {
			return err
		}
		return Same(url, body, want)
	})
}

// Refused ends the test if a URL works.
func (b *Browser) Refused(url string) {
	b.t.Helper()
	if body, err := b.Fetch(url); err == nil {
		b.t.Fatalf("%s is served: %q", url, body)
	}
}

// Serve serves HTTP on a listener until the test ends.
func (m *Machine) Serve(ln net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: Patience}
	go func() { _ = server.Serve(ln) }() // it ends with Close
	m.t.Cleanup(func() { server.Close() })
}
