package config

import (
	"fmt"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
)

func TestPublicDNS(t *testing.T) {
	const head = "[server]\naddress = 'a.test:9555'\n[acme]\ndirectory = 'https://ca.test'\n[acme.dns]\n"
	const rest = "zones = ['Example.com.']\nsecret = 'dns'\n"
	const updates = rest + "provider = 'rfc2136'\nkey_name = 'mcp.'\n"
	for text, want := range map[string]string{
		rest + "provider = 'Cloudflare'":                                "{cloudflare dns [example.com]    2m0s false}",
		updates + "server = '2001:db8::1'":                              "[2001:db8::1]:53 mcp. hmac-sha256",
		updates + "server = 'ns.test:5353'\nalgorithm = 'HMAC-SHA512.'": "ns.test:5353 mcp. hmac-sha512",
		updates: "acme.dns.server: must be",
		updates + "server = 'ns.test'\nalgorithm = 'md5'": "must be one of",
		rest:                          "acme.dns.provider: is required",
		rest + "provider = 'route53'": `is not "cloudflare" or "rfc2136"`,
		"provider = 'cloudflare'\nsecret = 'A_Token+'": "must be the name of a secret",
	} {
		c, _, err := LoadMaster(saved(t, head+text))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(c.Config().PublicDNS)
		}
		lab.Contains(t, got, want)
		lab.Lacks(t, got, "A_Token")
	}
}
