package subjects

import (
	"encoding/json"
	"slices"
	"strings"
)

// A Provider is an OpenID Connect server at which the clients of a service's routes sign in.
// A node gets it as the value of the secret provider/NAME/SERVICE.
type Provider struct {
	Issuer       string `json:"issuer"`
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	// CA, in PEM, is trusted beside the node's own roots and the cluster's.
	CA string `json:"ca,omitempty"`
	// Scopes are asked for. With none, the usual ones are.
	Scopes []string `json:"scopes,omitempty"`
	// GroupsClaims name the claims that have a user's groups.
	GroupsClaims []string `json:"groups_claims"`
	// SessionSeconds is how long a sign-in lasts, and SessionKey seals its cookie.
	SessionSeconds int    `json:"session_seconds"`
	SessionKey     []byte `json:"session_key"`
}

// Claims are what a token says of its holder.
type Claims map[string]json.RawMessage

// Values returns a claim's strings, and anything else as JSON writes it. A name that no claim has is read as a path
// with dots, such as realm_access.roles.
func (c Claims) Values(name string) []string {
	claim := c.find(name)
	if claim == nil || string(claim) == "null" {
		return nil
	}
	var list []string
	if err := json.Unmarshal(claim, &list); err == nil {
		return list
	}
	var text string
	if err := json.Unmarshal(claim, &text); err == nil {
		return []string{text}
	}
	return []string{string(claim)}
}

// find tries each dot in turn, since a name on the way may have dots itself.
func (c Claims) find(name string) json.RawMessage {
	if claim, ok := c[name]; ok {
		return claim
	}
	parts := strings.Split(name, ".")
	for i := 1; i < len(parts); i++ {
		var inner Claims
		if err := json.Unmarshal(c[strings.Join(parts[:i], ".")], &inner); err != nil {
			continue
		}
		if claim := inner.find(strings.Join(parts[i:], ".")); claim != nil {
			return claim
		}
	}
	return nil
}

// ScopesOf returns those to ask for, given what the provider says of itself. Groups are asked for only
// where they are offered, since some providers refuse a scope that they do not know.
func (p Provider) ScopesOf(discovered Claims) []string {
	scopes := p.Scopes
	if len(scopes) == 0 {
		scopes = []string{"profile", "email"}
		if slices.Contains(discovered.Values("scopes_supported"), "groups") {
			scopes = append(scopes, "groups")
		}
	}
	if !slices.Contains(scopes, "openid") {
		scopes = append([]string{"openid"}, scopes...)
	}
	return scopes
}
