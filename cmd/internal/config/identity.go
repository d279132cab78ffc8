package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Identity is the [identity] table.
type Identity struct {
	Issuers []Issuer `toml:"issuers"`
}

// An Issuer is an [[identity.issuers]] table.
type Issuer struct {
	Issuer    string        `toml:"issuer"`
	Audience  string        `toml:"audience"`
	JWKSURL   string        `toml:"jwks_url"`
	CACert    string        `toml:"ca_cert"`
	PublicKey string        `toml:"public_key"`
	NameClaim string        `toml:"name_claim"`
	Lifetime  spec.Duration `toml:"lifetime"`
	Roles     []Role        `toml:"roles"`
}

// A Role is given to whoever has some claims.
type Role struct {
	Claims   spec.Settings `toml:"claims"`
	Role     string        `toml:"role"`
	Services []string      `toml:"services"`
	Allow    []string      `toml:"allow"`
	Secrets  []string      `toml:"secrets"`
}

func (f *file) issuer(table string, c Issuer) master.Issuer {
	issuer := master.Issuer{
		Name:      c.Issuer,
		Audience:  c.Audience,
		JWKSURL:   c.JWKSURL,
		NameClaim: cmp.Or(c.NameClaim, "sub"),
		Lifetime:  cmp.Or(time.Duration(c.Lifetime), time.Hour),
	}
	if c.Issuer == "" || c.Audience == "" || (c.JWKSURL == "") == (c.PublicKey == "") || len(c.Roles) == 0 {
		f.Add(table, "needs an issuer, an audience, either jwks_url or public_key, and at least one of [[identity.issuers.roles]]")
	}
	f.url(table+".jwks_url", c.JWKSURL)
	if issuer.Lifetime < time.Second || issuer.Lifetime > 24*time.Hour {
		f.Add(table+".lifetime", "must be from 1s to 24h")
	}
	if c.PublicKey != "" {
		var err error
		issuer.Key, err = readPublicKey(f.path(c.PublicKey))
		f.check(table+".public_key", err)
	}
	if c.CACert != "" {
		text, err := os.ReadFile(f.path(c.CACert))
		issuer.Roots = x509.NewCertPool()
		if err == nil && !issuer.Roots.AppendCertsFromPEM(text) {
			err = errors.New("has no certificate in PEM")
		}
		f.check(table+".ca_cert", err)
	}
	issuer.Rules = f.roles(table, c.Roles)
	return issuer
}

func (f *file) roles(table string, roles []Role) (rules []master.Rule) {
	for i, r := range roles {
		table := fmt.Sprintf("%s.roles[%d]", table, i)
		grant := subjects.Grant{Role: strings.ToLower(r.Role), Services: r.Services, Allow: r.Allow, Secrets: r.Secrets}
		f.check(table, grant.Check())
		if len(r.Claims) == 0 {
			f.Add(table, "needs claims, or anyone whom the issuer knows would have the role")
		}
		rules = append(rules, master.Rule{Claims: r.Claims, Grant: grant})
	}
	return rules
}

func readPublicKey(path string) (any, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "PUBLIC KEY" {
		return nil, fmt.Errorf("%s does not start with BEGIN PUBLIC KEY", path)
	}
	return x509.ParsePKIXPublicKey(block.Bytes)
}
