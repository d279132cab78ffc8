package state

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// An Order is a record of the bucket certificates, by "order.<hostname>": how ACME has gone for that name.
type Order struct {
	Hostname string `json:"hostname"`
	// Settings stands for the [acme] keys that it was tried with.
	Settings string    `json:"settings"`
	Tried    time.Time `json:"tried"`
	// Failures counts those in a row, and nothing is ordered before Retry.
	Failures int       `json:"failures,omitempty"`
	Retry    time.Time `json:"retry,omitzero"`
	Problem  string    `json:"problem,omitempty"`
	// Challenge is the kind to try next. The first release has only ALPN, which says tls-alpn-01 and not http-01.
	Challenge string `json:"challenge,omitempty"`
	ALPN      bool   `json:"alpn,omitempty"`
	// Recent are the times in the last week when a node got a certificate that replaced none.
	Recent []time.Time `json:"recent,omitempty"`
	// Issued has each node's latest, for one that missed the answer.
	Issued map[string]Issued `json:"issued,omitempty"`
}

// An Issued is a chain, and the fingerprint of its key.
type Issued struct {
	Key   string `json:"key"`
	Chain string `json:"chain"`
}

// An Account is a record of the bucket certificates, by "account.<hash of the ACME directory>".
type Account struct {
	SealedKey []byte `json:"sealed_key"`
	// URL is set once it is registered.
	URL string `json:"url,omitempty"`
}

// A DNSRecord is a record of the bucket certificates, by its Key: one that mcp has made in public DNS, or is about to.
type DNSRecord struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Value string `json:"value"`
}

func (r DNSRecord) String() string { return r.Name + " " + r.Type + " " + r.Value }

// Key is "record.<hash of it all>".
func (r DNSRecord) Key() string {
	return fmt.Sprintf("record.%.12x", sha256.Sum256([]byte(r.String())))
}

// A Mirrored is a record of the bucket mirrored, by name: one that mcp has written to MCNS.
type Mirrored struct {
	Name    string `json:"name"`
	Service string `json:"service,omitempty"`
}
