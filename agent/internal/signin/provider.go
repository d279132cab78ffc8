package signin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/metacircular/mcp/subjects"
)

// What a provider says of itself is asked for again after discoveryAge, and after a failure after discoveryPause.
// So strangers cannot have it asked at will.
const discoveryAge, discoveryPause = time.Minute, time.Second

// A provider is an OpenID Connect server, as one gate uses it.
type provider struct {
	subjects.Provider
	http func() *http.Client

	mu      sync.Mutex
	found   *discovery
	failure error
	until   time.Time
}

// A discovery is what a provider has said of itself.
type discovery struct {
	*oidc.Provider
	config oauth2.Config
}

func newProvider(settings subjects.Provider, roots func() *x509.CertPool) *provider {
	return &provider{Provider: settings, http: sync.OnceValue(func() *http.Client {
		trusted := roots()
		trusted.AppendCertsFromPEM([]byte(settings.CA))
		return &http.Client{Timeout: askTimeout, Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			TLSClientConfig:   &tls.Config{RootCAs: trusted},
			DisableKeepAlives: true,
		}}
	})}
}

func (p *provider) discover(ctx context.Context) (*discovery, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().Before(p.until) {
		return p.found, p.failure
	}
	// Others wait for this answer, so it outlasts the client that caused it.
	found, err := oidc.NewProvider(oidc.ClientContext(context.WithoutCancel(ctx), p.http()), p.Issuer)
	if err != nil {
		p.found, p.failure, p.until = nil, fmt.Errorf("ask the provider %s: %.500w", p.Issuer, err), time.Now().Add(discoveryPause)
		return nil, p.failure
	}
	var offered subjects.Claims
	_ = found.Claims(&offered) // it has just been read as JSON
	config := oauth2.Config{ClientID: p.ClientID, ClientSecret: p.ClientSecret, Endpoint: found.Endpoint(), Scopes: p.ScopesOf(offered)}
	p.found, p.failure, p.until = &discovery{found, config}, nil, time.Now().Add(discoveryAge)
	return p.found, nil
}

func (d *discovery) client(callbackURL string) *oauth2.Config {
	config := d.config
	config.RedirectURL = callbackURL
	return &config
}

// redeem trades the code of an attempt for who has signed in.
func (p *provider) redeem(ctx context.Context, callbackURL, code string, a attempt) (person, error) {
	found, err := p.discover(ctx)
	if err != nil {
		return person{}, err
	}
	ctx = oidc.ClientContext(ctx, p.http())
	token, err := found.client(callbackURL).Exchange(ctx, code, oauth2.VerifierOption(a.Verifier))
	if err != nil {
		return person{}, p.exchangeFailed(err)
	}
	text, _ := token.Extra("id_token").(string)
	id, err := found.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, text)
	if err != nil {
		return person{}, fmt.Errorf("the token of %s: %w", p.Issuer, err)
	}
	if id.Nonce != a.Nonce {
		return person{}, fmt.Errorf("the token of %s is for another sign-in", p.Issuer)
	}

	// Some providers have the address and the groups only at their user info. Without that, the token has to do.
	claims := subjects.Claims{}
	if info, err := found.UserInfo(ctx, oauth2.StaticTokenSource(token)); err == nil && info.Subject == id.Subject {
		if err := info.Claims(&claims); err != nil {
			return person{}, err
		}
	}
	var signed subjects.Claims
	if err := id.Claims(&signed); err != nil {
		return person{}, err
	}
	maps.Copy(claims, signed)
	return personOf(claims, p.GroupsClaims), nil
}

// exchangeFailed leaves out the provider's own words, in which some repeat the client secret.
func (p *provider) exchangeFailed(err error) error {
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return fmt.Errorf("%s did not take the code (%s %.50s); check client_id and client_secret", p.Issuer, refused.Response.Status, refused.ErrorCode)
	}
	return fmt.Errorf("ask the provider %s: %w", p.Issuer, err)
}
