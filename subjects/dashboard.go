package subjects

import "time"

var (
	// DashboardLink makes a link that signs one browser in to the master's own dashboard, as the caller.
	DashboardLink = Call[Empty, SignInLink]{Scope: ScopeAPI, Verb: "dashboard.link", ReadOnly: true}
	// DashboardSignOut ends all of the caller's links and sessions there.
	DashboardSignOut = Call[Empty, Result]{Scope: ScopeAPI, Verb: "dashboard.signout", ReadOnly: true}

	// DashboardOpen opens a stream on which an edge speaks HTTP to that dashboard.
	DashboardOpen = Call[StreamRequest, Empty]{Scope: ScopeRPC, Verb: "dashboard.open"}
)

// A SignInLink holds a secret, and so travels only to the caller's inbox. It works once.
type SignInLink struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}
