package state

import "time"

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
	// ALPN says that tls-alpn-01 is next, and not http-01.
	ALPN bool `json:"alpn,omitempty"`
	// Issued has each edge's latest, for one that missed the answer.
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

// A Mirrored is a record of the bucket mirrored, by name: one that mcp has written to MCNS.
type Mirrored struct {
	Name    string `json:"name"`
	Service string `json:"service,omitempty"`
}
