package subjects

import (
	"crypto/x509"
	"time"

	"github.com/metacircular/mcp/subjects/spec"
)

var (
	// CertList lists every certificate of the master, the users and the nodes.
	CertList = Call[PageRequest, Page[Certificate]]{Scope: ScopeAPI, Verb: "cert.list", ReadOnly: true}
	// CertAdd has nodes serve a certificate of the operator's own.
	CertAdd = Call[Supplied, Result]{Scope: ScopeAPI, Verb: "cert.add"}
	// CertRemove undoes cert.add.
	CertRemove = Call[HostnameRequest, Result]{Scope: ScopeAPI, Verb: "cert.remove"}
	// CertRetry ends the wait after a failed ACME order.
	CertRetry = Call[HostnameRequest, Result]{Scope: ScopeAPI, Verb: "cert.retry"}
	// SealKey returns the public key that what is secret is sealed to.
	SealKey = Call[Empty, Recipient]{Scope: ScopeAPI, Verb: "seal.key"}

	// CertSign signs a certificate for a hostname that is assigned to the node.
	CertSign = Call[CertRequest, CertReply]{Scope: ScopeRPC, Verb: "cert.sign"}
	// CertRenew signs the node's own key again. Of the request it takes only the CSR.
	CertRenew = Call[CertRequest, CertReply]{Scope: ScopeRPC, Verb: "cert.renew"}
	// CertOrder has the ACME server sign a request. Repeating it orders nothing anew.
	CertOrder = Call[CertRequest, CertReply]{Scope: ScopeRPC, Verb: "cert.order"}
	// CertAdvice asks the ACME server when it wants a certificate renewed. Of the request it takes the hostname and Current.
	CertAdvice = Call[CertRequest, Advice]{Scope: ScopeRPC, Verb: "cert.advice"}
	// CertFetch returns the supplied certificate for a hostname that is assigned to the node.
	CertFetch = Call[FetchRequest, Supplied]{Scope: ScopeRPC, Verb: "cert.fetch"}

	// NodeCerts reports a node's certificates.
	NodeCerts = Call[PageRequest, Page[Certificate]]{Scope: ScopeNode, Verb: "cert.list"}
	// ACMEChallenge has an edge answer a challenge, or stop.
	ACMEChallenge = Call[Challenge, Empty]{Scope: ScopeNode, Verb: "acme.challenge"}
)

// A CertRequest asks for a certificate for one hostname.
type CertRequest struct {
	Hostname string `json:"hostname"`
	CSR      string `json:"csr"`
	// Current is the certificate that is to be replaced, in PEM, if it is the same ACME server's.
	Current string `json:"current,omitempty"`
}

// An Advice is an ACME server's renewal information.
type Advice struct {
	// Renew is zero if the server gives none.
	Renew    time.Time `json:"renew,omitzero"`
	AskAgain time.Time `json:"ask_again"`
}

// A CertReply holds a complete chain, in PEM. That of an order has none while the order is under way, or has a problem.
type CertReply struct {
	Chain   string `json:"chain"`
	Problem string `json:"problem,omitempty"`
	// Retry is when it is worth asking again after a problem.
	Retry time.Time `json:"retry,omitzero"`
}

// A HostnameRequest names a hostname.
type HostnameRequest struct {
	Hostname string `json:"hostname"`
}

// A Recipient is an X25519 public key, for HPKE with HKDF-SHA256 and ChaCha20-Poly1305.
type Recipient struct {
	Key []byte `json:"key"`
}

// A FetchRequest names a hostname, and the key to seal the answer to.
type FetchRequest struct {
	Hostname string `json:"hostname"`
	Recipient
}

// A Supplied is a certificate of the operator's own.
type Supplied struct {
	// Hostname may start with "*.".
	Hostname string `json:"hostname"`
	Chain    string `json:"chain"`
	// SealedKey is its key in PEM, sealed with the info "certificate".
	SealedKey []byte `json:"sealed_key"`
}

// SealCertificate is the HPKE info of a supplied certificate's key.
const SealCertificate = "certificate"

// SuppliedFor returns the names under which a certificate for a hostname may have been supplied, best first.
func SuppliedFor(hostname string) []string { return []string{hostname, spec.WildcardOver(hostname)} }

// A Challenge is one of ACME's. It is answered for both http-01 and tls-alpn-01.
type Challenge struct {
	Hostname string `json:"hostname"`
	Token    string `json:"token"`
	// KeyAuthorization is the answer, which is no secret. With none, the challenge is over.
	KeyAuthorization string `json:"key_authorization,omitempty"`
}

// A Certificate is a row of `mcp cert list`.
type Certificate struct {
	Name string `json:"name"`
	// Kind is root, master, user, node, internal or public.
	Kind string `json:"kind"`
	// Source is cluster, acme or supplied.
	Source  string     `json:"source"`
	Node    string     `json:"node,omitempty"`
	Serial  string     `json:"serial,omitempty"`
	Expires *time.Time `json:"expires"`
	// Renews is absent for one that mcp does not renew.
	Renews *time.Time `json:"renews,omitempty"`
	// Problem is why it was not issued or renewed.
	Problem string `json:"problem,omitempty"`
	// Pending says that Problem is no more than that it is on its way.
	Pending bool `json:"pending,omitempty"`
}

// The sources of a certificate.
const (
	SourceCluster  = "cluster"
	SourceACME     = "acme"
	SourceSupplied = "supplied"
)

// RenewalTime returns when a certificate has a third of its life left.
func RenewalTime(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 3).UTC()
}

// With fills in a row from a certificate.
func (c Certificate) With(cert *x509.Certificate, renewed bool) Certificate {
	c.Serial, c.Expires = cert.SerialNumber.Text(16), new(cert.NotAfter.UTC())
	if renewed {
		c.Renews = new(RenewalTime(cert))
	}
	return c
}
