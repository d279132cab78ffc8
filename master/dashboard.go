package master

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/dashboard"
	"github.com/metacircular/mcp/master/internal/identity"
	"github.com/metacircular/mcp/subjects"
)

// Dashboard says where the master serves the dashboard. With no hostname it serves none.
type Dashboard struct {
	Hostname string
	// Session is how long a browser stays signed in.
	Session time.Duration
	// OIDC, if it is set, names one of the Providers. Rules give roles to its users.
	OIDC  string
	Rules []Rule
	// Pages returns the dashboard itself. It may call the master on conn as any user. signIn is for the paths under /.mcp/, and
	// is nil without OIDC.
	Pages func(conn *nats.Conn, sessions Sessions, signIn http.Handler) http.Handler
}

// Sessions know which browsers are signed in.
type Sessions interface {
	// Redeem trades the token of a link for the key of a session, once.
	Redeem(token string) (key string, err error)
	// User returns whose session a key is.
	User(key string) (name string, ok bool)
	// SignOut ends the session of a key.
	SignOut(key string) error
}

func (p *parts) newDashboard() *dashboard.Dashboard {
	cfg := p.server.cfg
	sessions := &dashboard.Sessions{Table: p.state.Sessions, Users: p.state.Users, Emit: p.state.Emit, Lifetime: cfg.Dashboard.Session}
	return &dashboard.Dashboard{
		Hostname: cfg.Dashboard.Hostname, State: p.state, Routes: p.routes, Sessions: sessions, Log: cfg.Log, Arrivals: make(chan net.Conn),
	}
}

// startDashboard comes after the master serves calls, since an edge tries the route by making one.
func (p *parts) startDashboard(ctx context.Context, opener *bus.Opener) (stop func()) {
	cfg := p.server.cfg.Dashboard
	if cfg.Hostname == "" {
		return p.dashboard.Start(ctx, nil)
	}
	var signIn http.Handler
	if cfg.OIDC != "" {
		signIn = p.dashboardSignIn(opener)
	}
	return p.dashboard.Start(ctx, cfg.Pages(p.server.hub.Conn, p.dashboard.Sessions, signIn))
}

func (p *parts) dashboardSignIn(opener *bus.Opener) *dashboard.SignIn {
	cfg := p.server.cfg.Dashboard
	provider := p.state.Providers[cfg.OIDC]
	signIn := &dashboard.SignIn{Provider: provider, Users: p.operators, Sessions: p.dashboard.Sessions}
	for _, rule := range cfg.Rules {
		signIn.Rules = append(signIn.Rules, identity.Rule(rule))
	}
	signIn.ClientSecret = func() (string, error) {
		secret, ok := p.state.Secrets.Get(provider.Secret)
		if !ok {
			return "", fmt.Errorf("the provider's client secret is missing; run: mcp secret set %s", provider.Secret)
		}
		value, err := opener.Open(subjects.SealSecret(provider.Secret), secret.Sealed)
		return strings.TrimSpace(string(value)), err
	}
	return signIn
}
