package e2e

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
)

func TestExamples(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	examples := filepath.Join(lab.Root(t), "contrib/examples")
	for _, file := range []string{"postgres/miniflux.toml", "passthrough/vault.toml"} {
		f.Run("deploy", "-f", filepath.Join(examples, file)).Fails(1, "mcp secret set")
	}
	lab.Check(t, os.CopyFS(filepath.Join(filepath.Dir(f.Profile), "services/site"), os.DirFS(examples+"/site")))
	base := f.lab.Push("base:v1", "one")
	f.engine.Run("pull", base).OK()
	f.engine.Run("tag", base, "busybox:1.37").OK()
	deploy := f.Command("deploy", "-f", examples+"/site/site.toml")
	deploy.Env = append(deploy.Env, "MCP_ENGINE="+f.engine.Client())
	lab.Run(t, deploy).OK()
	page, err := f.public.Fetch("https://www.example.com")
	lab.Check(t, err)
	lab.Contains(t, page, "Served by mcp")

	// The test app stands in for Vaultwarden, and has a certificate of its own too.
	vault := f.lab.Push("vault:v1", "one", func(c *v1.Config) { c.Env = append(c.Env, "SPEAK=tls", "LISTEN=:$ROCKET_PORT") })
	f.engine.Must("pull", vault)
	f.engine.Must("tag", vault, "docker.io/vaultwarden/server:latest")
	for _, name := range []string{"vault-cert", "vault-key"} {
		f.Must("secret", "set", name, "--file", f.lab.Outside.Write(name, "the "+name))
	}
	f.Must("deploy", "-f", examples+"/passthrough/vault.toml")
	passed := f.Browser(f.edge)
	passed.Transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	lab.Equal(t, "the certificate", servedNames(t, passed, "https://vault.example.com"), []string{"testapp.invalid"})
	lab.Equal(t, "the key", passed.Must("https://vault.example.com/file?path=/run/secrets/key.pem"), "the vault-key")
	f.Must("snapshot", "vault")
}
