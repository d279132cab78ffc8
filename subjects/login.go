package subjects

// ScopeLogin is for callers with no credentials. It is outside "mcp.", so that nobody who watches the bus sees a token.
const ScopeLogin Scope = "_LOGIN.token"

// Anonymous stands for the user in its subjects.
const Anonymous = "anonymous"

var (
	// Login trades a JWT from a configured issuer for credentials that expire. Its user is "anonymous".
	Login = Call[LoginRequest, LoggedIn]{Scope: ScopeLogin, Verb: "redeem"}
)

// A LoginRequest carries a token, and the NATS key that the user will sign in with.
type LoginRequest struct {
	Token   string `json:"token"`
	UserKey string `json:"user_key"`
}

// LoggedIn is of no use without the user's private key.
type LoggedIn struct {
	User User   `json:"user"`
	JWT  string `json:"jwt"`
}
