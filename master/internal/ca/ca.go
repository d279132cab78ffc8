// Package ca is the cluster's certificate authority. It takes nothing from a
// request but the public key: the caller decides every name.
package ca

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

const (
	day          = 24 * time.Hour
	rootLifetime = 20 * 365 * day
	userLifetime = 10 * 365 * day
	// backdate covers a machine whose clock is behind, such as a Pi just after boot.
	backdate = time.Hour
)

// A CA signs with the cluster's root.
type CA struct {
	// Root is the certificate that everything trusts, and PEM is its text.
	Root *x509.Certificate
	PEM  []byte

	// Lifetime is that of every certificate that is renewed.
	Lifetime time.Duration

	key any
}

// Create makes the root of a new cluster.
func Create() (certPEM, keyPEM []byte, err error) {
	keyPEM, csr, err := bus.NewCSR()
	if err != nil {
		return nil, nil, err
	}
	key, err := bus.ParseKey(keyPEM)
	if err != nil {
		return nil, nil, err
	}
	root := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"mcp"}, CommonName: "mcp root " + rand.Text()[:8]},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	cert, err := (&CA{Root: root, key: key}).sign(root, csr, rootLifetime)
	return []byte(cert), keyPEM, err
}

// Load returns the CA that Create made.
func Load(certPEM, keyPEM []byte) (*CA, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("load the CA: %w", err)
	}
	return &CA{Root: pair.Leaf, PEM: certPEM, key: pair.PrivateKey}, nil
}

// SignIdentity certifies a node or a user. It also returns the key's fingerprint.
func (c *CA) SignIdentity(id bus.Identity, csr string, more ...*url.URL) (cert, fingerprint string, err error) {
	template := identityTemplate(id)
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	template.URIs = append(template.URIs, more...)
	lifetime := userLifetime
	if id.Kind == bus.KindNode {
		lifetime = c.Lifetime
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if cert, err = c.sign(template, csr, lifetime); err != nil {
		return "", "", err
	}
	parsed, err := bus.ParseCertificate([]byte(cert))
	if err != nil {
		return "", "", err
	}
	return cert, bus.Fingerprint(parsed), nil
}

// SignRoute certifies one hostname, for serving only.
func (c *CA) SignRoute(hostname, csr string) (string, error) {
	template := &x509.Certificate{DNSNames: []string{hostname}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	template.Subject.Organization = []string{"mcp"}
	if len(hostname) <= 64 { // the most that a common name may hold
		template.Subject.CommonName = hostname
	}
	return c.sign(template, csr, c.Lifetime)
}

// MasterCertificate returns a source of the master's own certificate, which is
// renewed as it ages and whose key is never stored. The hosts are for stock
// clients; the chain ends with the root, which a joining agent has not got yet.
func (c *CA) MasterCertificate(hosts []string) func() (*tls.Certificate, error) {
	var mu sync.Mutex
	var current *tls.Certificate
	return func() (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if current != nil && time.Now().Before(subjects.RenewalTime(current.Leaf)) {
			return current, nil
		}
		cert, err := c.newMasterCertificate(hosts)
		if err == nil {
			current = &cert
		}
		return current, err
	}
}

func (c *CA) newMasterCertificate(hosts []string) (tls.Certificate, error) {
	template := identityTemplate(bus.Identity{Kind: bus.KindMaster, Name: "master"})
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	key, csr, err := bus.NewCSR()
	if err != nil {
		return tls.Certificate{}, err
	}
	cert, err := c.sign(template, csr, c.Lifetime)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(append([]byte(cert), c.PEM...), key)
}

func identityTemplate(id bus.Identity) *x509.Certificate {
	template := &x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature}
	// No common name: some clients would take it for a hostname.
	template.Subject = pkix.Name{Organization: []string{"mcp"}, OrganizationalUnit: []string{id.Kind, id.Name}}
	template.URIs = append(template.URIs, id.URI())
	return template
}

func (c *CA) sign(template *x509.Certificate, csr string, lifetime time.Duration) (string, error) {
	request, err := bus.ParseCSR(csr)
	if err != nil {
		return "", err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-min(backdate, lifetime/10)), time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, c.Root, request.PublicKey, c.key)
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), nil
}
