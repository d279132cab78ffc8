package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "f.toml")
	lab.Check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestOlderMasterConfigLoads(t *testing.T) {
	c, notices, err := LoadMaster(saved(t, "\ufeff"+strings.ReplaceAll(`[server]
grpc_addr = '192.0.2.1:7000'
tls_key = '/etc/key.pem'
[database]
path = '/data/master/state.db'
[mcias]
service_name = 'master'
[registration]
allowed_agents = ['agent-pi']
[edge]
allowed_domains = ['Example.COM']
`, "\n", "\r\n")))
	lab.Check(t, err)
	cfg := c.Config()
	lab.Equal(t, "the result", []any{cfg.Addr, cfg.LeafAddresses, cfg.Dir, cfg.AllowedNodes, cfg.AllowedDomains}, "[192.0.2.1:7000 [192.0.2.1:7001] /data/master [agent-pi pi] [example.com]]")
	lab.Equal(t, "the number of notices", len(notices), 2)
	lab.Contains(t, fmt.Sprint(notices), ":3: server.tls_key: no longer applies", ":7: mcias.service_name")
}

func TestWebSocketAddresses(t *testing.T) {
	for text, want := range map[string]string{
		`address = "a.test:9555"`:                         "[[a.test:9555 wss://a.test:8443] [a.test:9556 wss://a.test:8443]]",
		`addresses = ["wss://b.test:443", "a.test:9555"]`: "[[wss://b.test:443 a.test:9555] [wss://b.test:443 a.test:9556]]",
	} {
		c, _, err := LoadMaster(saved(t, "[server]\nwebsocket_addr = ':8443'\n"+text))
		lab.Check(t, err)
		lab.Equal(t, "the addresses", []any{c.Config().Addresses, c.Config().LeafAddresses}, want)
	}
}

func TestEveryProblemIsReported(t *testing.T) {
	_, _, err := LoadMaster(saved(t, "[server]\naddress = 'wss://a.test:443'\n[edge]\nbackend_cidr = []\nbackend_cidrs = ['10.0.0.1']\n[timeouts]\ndeploy = 5\n"))
	lab.Contains(t, fmt.Sprint(err), "server.websocket_addr: is required", `:4: edge.backend_cidr: unknown key; the nearest known key is "backend_cidrs"`, ":5: edge.backend_cidrs[0]", ":7: timeouts.deploy")
}
