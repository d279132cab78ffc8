package subjects

// UserKeys are the public halves of a user's keys.
type UserKeys struct {
	// UserKey is the NATS key that the user will sign in with.
	UserKey string `json:"user_key"`
	// CSR asks for the user's certificate, in PEM.
	CSR string `json:"csr"`
}

// Credentials are of no use without the user's private keys.
type Credentials struct {
	User        string `json:"user"`
	JWT         string `json:"jwt"`
	Certificate string `json:"certificate"`
	CA          string `json:"ca"`
}
