// Package records writes to the operator's public DNS: the answers to DNS challenges, and the addresses of public hostnames.
// Each record is noted in the store before it is made, and no other is ever changed or deleted.
package records

import (
	"fmt"
	"strings"
	"time"

	"github.com/libdns/cloudflare"
	"github.com/libdns/libdns"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Config is [acme.dns]. With no provider, nothing is written.
type Config struct {
	// Provider is "cloudflare" or "rfc2136", and Secret names the secret that has its token or key.
	Provider, Secret string
	Zones            []string
	// Server, KeyName and Algorithm are for rfc2136.
	Server, KeyName, Algorithm string
	// Wait is the longest time that a challenge's answer gets to reach the zone's name servers.
	Wait time.Duration
	// Records has public hostnames lead to their edges.
	Records bool
}

// zoneOf returns the innermost zone that has a name, or "".
func (cfg Config) zoneOf(name string) (found string) {
	for _, zone := range cfg.Zones {
		if spec.InDomain(name, zone) && len(zone) > len(found) {
			found = zone
		}
	}
	return found
}

// A provider must delete by value. Some modules of libdns delete all of a name and type, and so would take the operator's records too.
type provider interface {
	libdns.RecordGetter
	libdns.RecordAppender
	libdns.RecordDeleter
}

// provider reads the credential each time, so that a new one counts at once.
func (k *Keeper) provider() (provider, error) {
	secret, ok := k.State.Secrets.Get(state.SecretKey(k.Config.Secret))
	if !ok {
		return nil, fmt.Errorf("there is no secret %s for [acme.dns]; run: mcp secret set %[1]s", k.Config.Secret)
	}
	value, err := k.Opener.Open(subjects.SealSecret(k.Config.Secret), secret.Sealed)
	if err != nil {
		return nil, err
	}
	credential := strings.TrimSpace(string(value))
	if k.Config.Provider == "cloudflare" {
		return &cloudflare.Provider{APIToken: credential}, nil
	}
	return &updater{server: k.Config.Server, keyName: k.Config.KeyName, algorithm: k.Config.Algorithm, key: credential}, nil
}
