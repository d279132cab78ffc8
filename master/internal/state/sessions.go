package state

import "time"

// A Session is a record of the bucket readers, by Key. It signs a browser in to the master's dashboard.
type Session struct {
	// Key is "session." and a hash of the secret that the browser has.
	Key string `json:"key"`
	// UserKey is the user's NATS key, so that a later user of the same name does not inherit the session.
	User    string `json:"user"`
	UserKey string `json:"user_key"`
	// Link says that the secret is a link's, which can only be traded for another.
	Link    bool      `json:"link,omitempty"`
	Expires time.Time `json:"expires"`
}
