package config

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects/spec"
)

// PublicDNS is [acme.dns].
type PublicDNS struct {
	Provider  string        `toml:"provider"`
	Zones     []string      `toml:"zones"`
	Secret    string        `toml:"secret"`
	Server    string        `toml:"server"`
	KeyName   string        `toml:"key_name"`
	Algorithm string        `toml:"algorithm"`
	Wait      spec.Duration `toml:"wait"`
	Records   bool          `toml:"records"`
}

var tsigAlgorithms = []string{"hmac-sha1", "hmac-sha224", "hmac-sha256", "hmac-sha384", "hmac-sha512"}

func (d *PublicDNS) complete(f *file) {
	d.Provider = strings.ToLower(strings.TrimSpace(d.Provider))
	switch d.Provider {
	case "":
		if len(d.Zones) > 0 || d.Secret+d.Server != "" || d.Records {
			f.Add("acme.dns.provider", `is required: "cloudflare" or "rfc2136"`)
		}
		return
	case "cloudflare":
		if d.Server+d.KeyName+d.Algorithm != "" {
			f.Add("acme.dns.provider", "takes no server, key_name or algorithm; those are for rfc2136")
		}
	case "rfc2136":
		d.completeUpdates(f)
	default:
		f.Add("acme.dns.provider", fmt.Sprintf(`%.40q is not "cloudflare" or "rfc2136"`, d.Provider))
	}
	if len(d.Zones) == 0 {
		f.Add("acme.dns.zones", `is required: the zones as the provider has them, such as ["example.com"]`)
	}
	for i, zone := range d.Zones {
		d.Zones[i] = spec.NormalHostname(zone)
		f.check(fmt.Sprintf("acme.dns.zones[%d]", i), spec.CheckHostname(d.Zones[i]))
	}
	if err := spec.CheckName(d.Secret); err != nil { // the error would repeat a token that was pasted here
		f.Add("acme.dns.secret", "must be the name of a secret that has the token or key; store that with: mcp secret set NAME")
	}
	d.Wait = cmp.Or(d.Wait, spec.Duration(2*time.Minute))
}

func (d *PublicDNS) completeUpdates(f *file) {
	if _, _, err := net.SplitHostPort(d.Server); err != nil && d.Server != "" {
		d.Server = Join(d.Server, 53)
	}
	if err := bus.CheckAddress(d.Server); err != nil {
		f.Add("acme.dns.server", "must be the HOST or HOST:PORT of the zones' primary name server")
	}
	if d.KeyName == "" {
		f.Add("acme.dns.key_name", "is required: the name of the TSIG key, as the server has it")
	}
	d.Algorithm = cmp.Or(spec.NormalHostname(d.Algorithm), "hmac-sha256")
	if !slices.Contains(tsigAlgorithms, d.Algorithm) {
		f.Add("acme.dns.algorithm", "must be one of "+strings.Join(tsigAlgorithms, ", "))
	}
}

func (d *PublicDNS) config() master.PublicDNS {
	return master.PublicDNS{
		Provider: d.Provider, Secret: d.Secret, Zones: d.Zones, Records: d.Records, Wait: time.Duration(d.Wait),
		Server: d.Server, KeyName: d.KeyName, Algorithm: d.Algorithm,
	}
}
