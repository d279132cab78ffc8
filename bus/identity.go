package bus

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// An Identity is who a certificate of the cluster's CA belongs to. It stands in
// a URI, where no route's hostname can be mistaken for it.
type Identity struct {
	Kind string
	Name string
}

// The kinds of identity.
const (
	KindMaster = "master"
	KindNode   = "node"
	KindUser   = "user"
)

const identityScheme = "mcp"

// URI returns the identity as it stands in a certificate.
func (id Identity) URI() *url.URL {
	return &url.URL{Scheme: identityScheme, Host: id.Kind, Path: "/" + id.Name}
}

// A Standing is what a node's certificate says beside its name, so that a master which has lost its record can make it again.
type Standing struct {
	Account, Role string
	Edge          bool
}

// URI returns the standing as it stands in a certificate.
func (s Standing) URI() *url.URL {
	return &url.URL{Scheme: standingScheme, Host: s.Role, Path: "/" + s.Account, RawQuery: "edge=" + strconv.FormatBool(s.Edge)}
}

const standingScheme = "mcp-standing"

// StandingOf returns a certificate's standing, which is zero for any but a node's.
func StandingOf(cert *x509.Certificate) Standing {
	for _, uri := range cert.URIs {
		if uri.Scheme == standingScheme {
			return Standing{Account: strings.TrimPrefix(uri.Path, "/"), Role: uri.Host, Edge: uri.Query().Get("edge") == "true"}
		}
	}
	return Standing{}
}

// IdentityOf returns a certificate's identity, which is zero for a route's.
func IdentityOf(cert *x509.Certificate) Identity {
	for _, uri := range cert.URIs {
		if uri.Scheme == identityScheme {
			return Identity{Kind: uri.Host, Name: strings.TrimPrefix(uri.Path, "/")}
		}
	}
	return Identity{}
}

// Fingerprint returns the SHA-256 of a certificate's public key, in hex.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// ClusterID returns the short name of the cluster that a CA belongs to.
func ClusterID(ca *x509.Certificate) string { return Fingerprint(ca)[:12] }

// ClientTLS trusts a server whose certificate the CA signed and accept takes,
// whatever address it was reached at.
func ClientTLS(ca *x509.Certificate, accept func(*x509.Certificate) error) *tls.Config {
	return clientTLS(func(chain []*x509.Certificate) error { return verify(chain[0], ca, accept) })
}

// MasterTLS trusts only the master of the CA's cluster.
func MasterTLS(ca *x509.Certificate) *tls.Config { return ClientTLS(ca, isMaster) }

func clientTLS(check func(chain []*x509.Certificate) error) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The default check is by hostname. VerifyConnection checks by identity instead.
		InsecureSkipVerify: true,
		VerifyConnection:   func(cs tls.ConnectionState) error { return check(cs.PeerCertificates) },
	}
}

func verify(cert, ca *x509.Certificate, accept func(*x509.Certificate) error) error {
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	if _, err := cert.Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return fmt.Errorf("its certificate is not a valid one of this cluster: %w", err)
	}
	return accept(cert)
}

func isMaster(cert *x509.Certificate) error {
	if IdentityOf(cert).Kind != KindMaster {
		return errors.New("it is not the master")
	}
	return nil
}
