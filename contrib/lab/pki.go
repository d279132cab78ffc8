package lab

import (
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/bus"
)

// A Cert is a certificate and key from outside the cluster.
type Cert struct {
	*x509.Certificate
	PEM, KeyPEM string

	key crypto.Signer
}

// Issue makes a certificate that is valid for a time from now, which may be negative. With no issuer it
// is a root. A name with no dot is a CA's, and any other a hostname or an IP.
func Issue(t testing.TB, issuer *Cert, name string, valid time.Duration) *Cert {
	key, _, err := bus.NewCSR()
	Check(t, err)
	c := &Cert{KeyPEM: string(key), Certificate: &x509.Certificate{Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(valid)}}
	c.key, err = bus.ParseKey(key)
	Check(t, err)
	if ip := net.ParseIP(name); ip != nil {
		c.IPAddresses = []net.IP{ip}
	} else if c.IsCA = !strings.Contains(name, "."); !c.IsCA {
		c.DNSNames = []string{name}
	}
	issuer = cmp.Or(issuer, c)
	der, err := x509.CreateCertificate(rand.Reader, c.Certificate, issuer.Certificate, c.key.Public(), issuer.key)
	Check(t, err)
	c.PEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	c.Certificate, err = x509.ParseCertificate(der)
	Check(t, err)
	return c
}

// Pool returns a pool of the certificate alone.
func (c *Cert) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.Certificate)
	return pool
}

// TLS returns the certificate for a server.
func (c *Cert) TLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{c.Raw}, PrivateKey: c.key}}}
}

// A Pebble is Let's Encrypt's test ACME server, which really validates.
type Pebble struct {
	*Process
	// Env configures a master for it, and Roots trusts what it issues.
	Env     []string
	Roots   *x509.CertPool
	RootPEM string
	// Directory is its URL, and Cert what it serves that with.
	Directory string
	Cert      *Cert

	management string
	client     *http.Client
}

// Pebble starts one, which asks a resolver at IP:PORT. Settings replace those of its configuration file.
func (l *Lab) Pebble(resolver string, settings map[string]any) *Pebble {
	m := l.Machine("pebble")
	own := Issue(l.t, nil, m.IP, 24*time.Hour)
	config := map[string]any{"listenAddress": m.Addr(14000), "managementListenAddress": m.Addr(15000), "httpPort": 8080, "tlsPort": localHTTPSPort,
		"certificate": m.Write("cert.pem", own.PEM), "privateKey": m.Write("key.pem", own.KeyPEM), "keyAlgorithm": "ecdsa"}
	if l.isolated {
		config["httpPort"], config["tlsPort"] = 80, 443
	}
	maps.Copy(config, settings)
	text, err := json.Marshal(map[string]any{"pebble": config})
	Check(l.t, err)
	cmd := m.Command(Bin(l.t, "pebble"), "-strict", "-config", m.Write("pebble.json", string(text)), "-dnsserver", resolver)
	cmd.Env = append(cmd.Env, "PEBBLE_VA_NOSLEEP=1", "PEBBLE_AUTHZREUSE=0")
	p := &Pebble{Process: m.StartCommand("pebble", cmd), Roots: x509.NewCertPool(), Directory: "https://" + m.Addr(14000) + "/dir", Cert: own,
		Env: []string{"MCP_MASTER_ACME_DIRECTORY=https://" + m.Addr(14000) + "/dir", "MCP_MASTER_ACME_EMAIL=ops@example.com", "MCP_MASTER_ACME_CA_CERT=" + filepath.Join(m.Dir, "cert.pem")}}
	p.management = "https://" + m.Addr(15000)
	p.client = &http.Client{Transport: &http.Transport{DialContext: l.Outside.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: own.Pool()}}}
	p.Await("Listening on")
	Await(l.t, func() error {
		root, err := Body(p.client.Get(p.management + "/roots/0"))
		p.RootPEM = root
		p.Roots.AppendCertsFromPEM([]byte(root))
		return err
	})
	return p
}

// Orders counts the orders that it has had.
func (p *Pebble) Orders() int { return strings.Count(p.Log(), "Added order") }

// AskForRenewal has its renewal information say that a certificate is overdue, as before a revocation.
func (p *Pebble) AskForRenewal(cert *x509.Certificate) error {
	start, end := time.Now().Add(-2*time.Hour).Format(time.RFC3339), time.Now().Add(-time.Hour).Format(time.RFC3339)
	request, err := json.Marshal(map[string]string{
		"Certificate": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})),
		"ARIResponse": `{"suggestedWindow": {"start": "` + start + `", "end": "` + end + `"}}`,
	})
	if err != nil {
		return err
	}
	_, err = Body(p.client.Post(p.management+"/set-renewal-info/", "application/json", strings.NewReader(string(request))))
	return err
}
