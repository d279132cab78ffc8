package dashboard

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/metacircular/mcp/master/internal/identity"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/master/internal/users"
	"github.com/metacircular/mcp/subjects"
)

const (
	// callbackPath is the same as for a route's sign-in.
	beginPath, callbackPath = "/.mcp/sign-in", "/.mcp/callback"
	// verifierCookie holds the one secret of an attempt. Its state and nonce follow from that.
	verifierCookie          = "__Host-mcp-dashboard"
	attemptTime, askTimeout = 15 * time.Minute, 10 * time.Second
	discoveryAge            = 5 * time.Second
)

// A SignIn sends a browser to an OpenID Connect provider, by the code flow with PKCE, and brings it back with a link.
// The master does this itself, so that no edge can state who someone is.
type SignIn struct {
	Provider     state.Provider
	ClientSecret func() (string, error)
	Rules        []identity.Rule
	Users        *users.Users
	Sessions     *Sessions

	mu      sync.Mutex
	found   *oidc.Provider
	failure error
	until   time.Time
}

// ServeHTTP answers the two paths of a sign-in.
func (s *SignIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var target string
	var err error
	switch r.URL.Path {
	case beginPath:
		target, err = s.begin(w, r)
	case callbackPath:
		target, err = s.finish(w, r)
	default:
		http.NotFound(w, r)
		return
	}
	switch {
	case err == nil:
		http.Redirect(w, r, target, http.StatusFound)
	case subjects.CodeOf(err) == subjects.CodeDenied:
		http.Error(w, "Not signed in: "+err.Error(), http.StatusForbidden)
	default:
		http.Error(w, "Not signed in: "+err.Error(), http.StatusBadGateway)
	}
}

func (s *SignIn) begin(w http.ResponseWriter, r *http.Request) (target string, err error) {
	_, config, err := s.discover(s.withClient(r.Context()), r)
	if err != nil {
		return "", err
	}
	verifier := oauth2.GenerateVerifier()
	setVerifier(w, verifier, int(attemptTime.Seconds()))
	return config.AuthCodeURL(derive("state", verifier), oidc.Nonce(derive("nonce", verifier)), oauth2.S256ChallengeOption(verifier)), nil
}

func (s *SignIn) finish(w http.ResponseWriter, r *http.Request) (target string, err error) {
	cookie, err := r.Cookie(verifierCookie)
	if err != nil || r.FormValue("state") != derive("state", cookie.Value) {
		return "", subjects.Errorf(subjects.CodeDenied, "this sign-in has expired, or began in another browser")
	}
	setVerifier(w, "", -1)
	if r.FormValue("error") != "" {
		return "", subjects.Errorf(subjects.CodeDenied, "the provider says %.100q", r.FormValue("error"))
	}
	claims, err := s.redeem(s.withClient(r.Context()), r, cookie.Value)
	if err != nil {
		return "", err
	}
	bearer, err := s.bearerOf(claims)
	if err != nil {
		return "", err
	}
	user, err := s.Users.AddLogin(bearer)
	if err != nil {
		return "", err
	}
	token, err := s.Sessions.newToken(user.Name, time.Now().Add(time.Minute))
	return "/#token=" + token, err
}

func setVerifier(w http.ResponseWriter, verifier string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: verifierCookie, Value: verifier, Path: "/", MaxAge: seconds, Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

func derive(purpose, verifier string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(purpose+" "+verifier)))
}

func (s *SignIn) withClient(ctx context.Context) context.Context {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM([]byte(s.Provider.CA))
	return oidc.ClientContext(ctx, &http.Client{Timeout: askTimeout, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}})
}

func (s *SignIn) discover(ctx context.Context, r *http.Request) (*oidc.Provider, *oauth2.Config, error) {
	secret, err := s.ClientSecret()
	if err != nil {
		return nil, nil, err
	}
	provider, err := s.describeProvider(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("ask the provider %s: %.500w", s.Provider.Issuer, err)
	}
	var offered subjects.Claims
	if err := provider.Claims(&offered); err != nil {
		return nil, nil, err
	}
	return provider, &oauth2.Config{
		ClientID: s.Provider.ClientID, ClientSecret: secret, Endpoint: provider.Endpoint(), Scopes: s.Provider.ScopesOf(offered),
		RedirectURL: "https://" + strings.TrimSuffix(strings.ToLower(r.Host), ":443") + callbackPath,
	}, nil
}

// describeProvider remembers the answer for a while, so that strangers cannot have the provider asked at will.
func (s *SignIn) describeProvider(ctx context.Context) (*oidc.Provider, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().After(s.until) {
		s.found, s.failure = oidc.NewProvider(context.WithoutCancel(ctx), s.Provider.Issuer)
		s.until = time.Now().Add(discoveryAge)
	}
	return s.found, s.failure
}

// redeem returns the claims of the token, over those of the user info, where some providers have the address and the groups.
func (s *SignIn) redeem(ctx context.Context, r *http.Request, verifier string) (subjects.Claims, error) {
	provider, config, err := s.discover(ctx, r)
	if err != nil {
		return nil, err
	}
	token, err := config.Exchange(ctx, r.FormValue("code"), oauth2.VerifierOption(verifier))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its own words may repeat the client secret
		return nil, fmt.Errorf("the provider did not take the code (%s); check client_id and client_secret", refused.Response.Status)
	}
	if err != nil {
		return nil, fmt.Errorf("ask the provider %s: %w", s.Provider.Issuer, err)
	}
	text, _ := token.Extra("id_token").(string)
	id, err := provider.Verifier(&oidc.Config{ClientID: config.ClientID}).Verify(ctx, text)
	if err != nil {
		return nil, fmt.Errorf("the provider's token: %w", err)
	}
	if id.Nonce != derive("nonce", verifier) {
		return nil, errors.New("the provider's token is for another sign-in")
	}
	claims, signed := subjects.Claims{}, subjects.Claims{}
	if err := id.Claims(&signed); err != nil {
		return nil, err
	}
	info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err == nil && info.Subject == id.Subject {
		if err := info.Claims(&claims); err != nil {
			return nil, err
		}
	}
	maps.Copy(claims, signed)
	return claims, nil
}

// bearerOf does not count an address of which the provider says that it is not verified, since anyone may have typed it.
func (s *SignIn) bearerOf(claims subjects.Claims) (identity.Bearer, error) {
	if slices.Contains(claims.Values("email_verified"), "false") {
		delete(claims, "email")
	}
	name := slices.Concat(claims.Values("email"), claims.Values("preferred_username"), claims.Values("sub"), []string{"nobody"})[0]
	grant, ok := identity.GrantFor(s.Rules, claims)
	if !ok {
		return identity.Bearer{}, subjects.Errorf(subjects.CodeDenied, "%.200s has none of the master's [[dashboard.roles]]", name)
	}
	lifetime := time.Duration(s.Provider.SessionSeconds) * time.Second
	return identity.Bearer{Name: name, Issuer: s.Provider.Issuer, Lifetime: lifetime, Grant: grant}, nil
}
