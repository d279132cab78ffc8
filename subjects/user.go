package subjects

import "time"

var (
	// UserAdd signs a new user's keys.
	UserAdd = Call[UserAddRequest, Credentials]{Scope: ScopeAPI, Verb: "user.add"}
	// UserList lists the users.
	UserList = Call[PageRequest, Page[User]]{Scope: ScopeAPI, Verb: "user.list", ReadOnly: true}
	// UserRemove closes a user's connections and refuses new ones.
	UserRemove = Call[UserRequest, Result]{Scope: ScopeAPI, Verb: "user.remove"}
)

// The roles of a user.
const (
	RoleAdmin    = "admin"
	RoleDeployer = "deployer" // a viewer who also changes the services of its Grant
	RoleViewer   = "viewer"   // reads status and events
)

// A User is a row of `mcp user list`.
type User struct {
	Name string `json:"name"`
	Grant
	Added   time.Time `json:"added"`
	AddedBy string    `json:"added_by,omitempty"`
	// Expires is set for a login.
	Expires time.Time `json:"expires,omitzero"`
}

// Expired reports whether the user is a login that is over.
func (u User) Expired() bool { return !u.Expires.IsZero() && time.Now().After(u.Expires) }

// A UserRequest names a user.
type UserRequest struct {
	Name string `json:"name"`
}

// A UserAddRequest carries public keys only.
type UserAddRequest struct {
	Name string `json:"name"`
	Grant
	UserKeys
}

// UserKeys are the public halves of a user's keys.
type UserKeys struct {
	// UserKey is the NATS key that the user will sign in with.
	UserKey string `json:"user_key"`
	// CSR asks for the user's certificate, in PEM.
	CSR string `json:"csr"`
}

// Credentials are of no use without the user's private keys.
type Credentials struct {
	User string `json:"user"`
	JWT  string `json:"jwt"`
	// Certificate is for --direct, so only an admin has one.
	Certificate string `json:"certificate,omitempty"`
	CA          string `json:"ca"`
}
