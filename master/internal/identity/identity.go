// Package identity finds out who holds a JWT, and what role the configuration gives them.
package identity

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/metacircular/mcp/subjects"
)

// algorithms all have a public key.
var algorithms = []jose.SignatureAlgorithm{jose.EdDSA, jose.ES256, jose.ES384, jose.ES512, jose.RS256, jose.RS384, jose.RS512,
	jose.PS256, jose.PS384, jose.PS512}

// An Issuer is one whose tokens are taken.
type Issuer struct {
	Name, Audience string
	// NameClaim says who holds a token, and Lifetime is that of the credentials.
	NameClaim string
	Lifetime  time.Duration
	Keys      *Keys
	// Rules are tried in order.
	Rules []Rule
}

// A Rule gives a grant to a token that has all of some claims. A claim that is a list must contain the value.
type Rule struct {
	Claims map[string]string
	subjects.Grant
}

// A Bearer is who a token stands for.
type Bearer struct {
	Name, Issuer string
	Lifetime     time.Duration
	subjects.Grant
}

// Verify checks a token's signature, issuer, audience and times, and finds its rule.
func Verify(ctx context.Context, issuers []Issuer, text string) (Bearer, error) {
	var standard jwt.Claims
	token, err := jwt.ParseSigned(text, algorithms)
	if err == nil {
		err = token.UnsafeClaimsWithoutVerification(&standard) // only to choose the keys
	}
	if err != nil {
		return Bearer{}, subjects.Errorf(subjects.CodeInvalid, "that is not a JWT signed with a public key's algorithm: %.200v", err)
	}
	i := slices.IndexFunc(issuers, func(i Issuer) bool {
		return i.Name == standard.Issuer && standard.Audience.Contains(i.Audience)
	})
	if i < 0 {
		return Bearer{}, denied("none of the master's [[identity.issuers]] has the issuer %.200q with the audience %.200q",
			standard.Issuer, strings.Join(standard.Audience, ", "))
	}
	issuer, claims := issuers[i], subjects.Claims{}
	keys, err := issuer.Keys.get(ctx)
	if err != nil {
		return Bearer{}, fmt.Errorf("get the keys of %s: %w", issuer.Name, err)
	}
	switch {
	case !slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool {
		return key.Use != "enc" && token.Claims(key.Key, &claims) == nil
	}):
		return Bearer{}, denied("no key of %s signed this token", issuer.Name)
	case standard.Expiry == nil:
		return Bearer{}, denied("this token has no exp, and one that never expires is not taken")
	case standard.Validate(jwt.Expected{}) != nil:
		return Bearer{}, denied("this token has expired, or is not valid yet: it ends at %s, and the master has %s",
			standard.Expiry.Time().UTC().Format(time.RFC3339), time.Now().UTC().Format(time.RFC3339))
	}
	grant, ok := GrantFor(issuer.Rules, claims)
	if !ok {
		return Bearer{}, denied("this token is valid, but its claims match none of the roles of %s", issuer.Name)
	}
	return Bearer{Name: strings.Join(claims.Values(issuer.NameClaim), " "), Issuer: issuer.Name, Lifetime: issuer.Lifetime, Grant: grant}, nil
}

// GrantFor returns that of the first rule which some claims match.
func GrantFor(rules []Rule, claims subjects.Claims) (grant subjects.Grant, ok bool) {
	for _, rule := range rules {
		if rule.matches(claims) {
			return rule.Grant, true
		}
	}
	return grant, false
}

func denied(format string, args ...any) error {
	return subjects.Errorf(subjects.CodeDenied, format, args...)
}

func (r Rule) matches(claims subjects.Claims) bool {
	for name, want := range r.Claims {
		if !slices.Contains(claims.Values(name), want) {
			return false
		}
	}
	return true
}
