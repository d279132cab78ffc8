package e2e

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// servedSerial returns that of the certificate which a client that trusts only roots gets.
func servedSerial(b *lab.Browser, roots *x509.CertPool, url string) (string, error) {
	b.Transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	res, err := b.Get(url)
	if _, err := lab.Body(res, err); err != nil {
		return "", err
	}
	return res.TLS.PeerCertificates[0].SerialNumber.Text(16), nil
}

func awaitSerial(t *testing.T, b *lab.Browser, roots *x509.CertPool, not string) (serial string) {
	t.Helper()
	lab.Await(t, func() (err error) {
		serial, err = servedSerial(b, roots, notesURL)
		return cmp.Or(err, lab.Same("having another certificate", serial != not, true))
	})
	return serial
}

func TestACMEWithSeveralEdges(t *testing.T) {
	t.Parallel()
	// Pebble is sent to a closed port for the challenge that is not to work.
	for name, settings := range map[string]map[string]any{"http-01": {"tlsPort": 9}, "tls-alpn-01": {"httpPort": 9}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.Local(t)
			resolver := l.Resolver()
			pebble := l.Pebble(resolver.Addr, settings)
			f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, pebble.Env...)
			other := f.Join(l.Machine("other"), lab.NodeOptions{Role: subjects.RoleEdge})
			resolver.Set("notes.example.com. A " + other.Machine.IP) // so every validation of svc's order comes there
			bus := f.watch(t, "mcp.>")
			f.Deploy(notes(t, "one")).OK()
			serials := func() []string {
				return []string{awaitSerial(t, f.Browser(f.edge), pebble.Roots, ""), awaitSerial(t, f.Browser(other), pebble.Roots, ""),
					awaitSerial(t, f.Browser(f.worker), pebble.Roots, "")}
			}
			before, orders := serials(), pebble.Orders()
			lab.Equal(t, "sharing a key", before[0] == before[1], false)
			lab.Lacks(t, bus.String(), "PRIVATE KEY")

			f.Master.Restart()
			f.edge.Restart()
			other.Kill()
			other.Start()
			f.AwaitNode("other", subjects.NodeHealthy)
			lab.Lacks(t, f.Deploy(notes(t, "two")).OK(), "certificate")
			lab.Equal(t, "the certificates and orders", []any{serials(), pebble.Orders()}, []any{before, orders})
			lab.Contains(t, f.Must("edge", "status"), " acme ")
			f.Must("undeploy", "notes")
			lab.Equal(t, "the files", f.edge.Files("certs"), "[]")
		})
	}
}

func TestACMESaysWhyAndBacksOff(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	resolver := l.Resolver("notes.example.com. A " + l.Outside.IP)
	pebble := l.Pebble(resolver.Addr, nil)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, pebble.Env...)
	f.Deploy(notes(t, "one")).OK()
	lab.Await(t, func() error {
		return lab.Has(f.Must("edge", "status"), "cluster certificate for now: the CA says:", "connection refused", "the next try is at")
	})
	lab.Equal(t, "the reply meanwhile", f.public.Must(notesURL), "one")

	f.Master.Restart()
	f.edge.Restart()
	f.AwaitNode("svc", subjects.NodeHealthy)
	lab.Contains(t, f.Deploy(notes(t, "two")).OK(), "certificate: warning (svc serves notes.example.com with its cluster certificate for now: the CA says:", "connection refused")
	lab.Equal(t, "the orders, one for each challenge", pebble.Orders(), 2)
	f.edge.Await("cert.failing")

	resolver.Set("notes.example.com. A " + f.edge.Machine.IP)
	f.Must("cert", "retry", "notes.example.com")
	awaitSerial(t, f.public, pebble.Roots, "")
	awaitSerial(t, f.Browser(f.worker), pebble.Roots, "")
	f.Run("cert", "retry", "notes.example.com").Fails(1, "no order for")
}

func TestACMERenews(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	const macKey = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3JldA"
	for name, bound := range map[string]bool{"plain": false, "bound": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.Local(t)
			resolver := l.Resolver()
			pebble := l.Pebble(resolver.Addr, map[string]any{"externalAccountBindingRequired": bound, "externalAccountMACKeys": map[string]string{"ours": macKey},
				"profiles": map[string]any{"default": map[string]any{"validityPeriod": 15}}})
			f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, pebble.Env...)
			resolver.Set("notes.example.com. A " + f.edge.Machine.IP)
			f.Deploy(notes(t, "one")).OK()
			if bound {
				lab.Await(t, func() error { return lab.Has(f.Must("cert", "list"), "externalAccountRequired") })
				f.Master.Env = append(f.Master.Env, "MCP_MASTER_ACME_EAB_KEY_ID=ours", "MCP_MASTER_ACME_EAB_MAC_KEY="+macKey+"==")
				f.Master.Restart()
			}
			serial := awaitSerial(t, f.public, pebble.Roots, "")
			s := openSocket(t, f.public, "notes.example.com")
			awaitSerial(t, f.public, pebble.Roots, serial)
			s.echoes()
		})
	}
}

func TestShortLivedCertificatesRenew(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	const lifetime = 20 * time.Second
	f := localFleet(t, "MCP_MASTER_CA_LIFETIME="+lifetime.String())
	away := f.Join(f.lab.Machine("away"), lab.NodeOptions{NoAddress: true})
	f.Deploy(service("wiki", `node = "away"`, process(t, "web", "wiki"), publicRoute("wiki.example.com"))).OK()
	f.Deploy(notes(t, "one")).OK()
	away.Stop()
	s, load := openSocket(t, f.public, "notes.example.com"), startLoad(t, f.Cluster, f.edge, 0)

	serials := map[string]map[string]bool{}
	for end := time.Now().Add(3 * lifetime); time.Now().Before(end); time.Sleep(time.Second) {
		for _, c := range lab.JSON[[]subjects.Certificate](f.Cluster, "cert", "list") {
			if key := c.Kind + " " + c.Name; serials[key] == nil {
				serials[key] = map[string]bool{}
			}
			serials[c.Kind+" "+c.Name][c.Serial] = true
		}
		f.Browser(f.worker).Must("https://notes.svc.mcp.internal")
	}
	for _, key := range []string{"master master", "node rift", "node svc", "internal notes.svc.mcp.internal", "public notes.example.com"} {
		lab.Equal(t, "renewing "+key+" three times or more", len(serials[key]) > 3, true)
	}
	s.echoes()
	load.finish()

	away.Start()
	f.public.Await("https://wiki.example.com", "wiki")
	f.Browser(away).Await("https://wiki.svc.mcp.internal", "wiki")

	f.Master.Stop()
	f.edge.Await("notes.example.com (cluster) was not renewed, and its certificate ends at")
}

func TestSuppliedCertificates(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	idle := f.Join(f.lab.Machine("idle"), lab.NodeOptions{})
	const year = 365 * 24 * time.Hour
	root := lab.Issue(t, nil, "root", year)
	middle := lab.Issue(t, root, "middle", year)
	good, bus := lab.Issue(t, middle, "notes.example.com", year), f.watch(t, "mcp.>")
	add := func(hostname, chain, key string) lab.Result {
		return f.Run("cert", "add", hostname, "--cert", f.lab.Outside.Write("chain.pem", chain), "--key", f.lab.Outside.Write("key.pem", key))
	}
	expired := lab.Issue(t, middle, "notes.example.com", -time.Hour)
	add("notes.example.com", good.PEM, good.KeyPEM).Fails(2, "lacks its intermediates", "CN=middle")
	add("notes.example.com", expired.PEM+middle.PEM, expired.KeyPEM).Fails(2, "expired on")
	add("wiki.example.com", good.PEM+middle.PEM, good.KeyPEM).Fails(2, "does not match wiki.example.com: it is for notes.example.com")
	add("notes.example.com", good.PEM+middle.PEM, expired.KeyPEM).Fails(2, "the key does not match the certificate")
	add("notes.example.com", good.KeyPEM, good.PEM).Fails(2, "has no certificate in PEM")

	// Order, line endings and a key in the same file do not matter.
	add("Notes.example.com", "\ufeff"+strings.ReplaceAll(middle.PEM+good.KeyPEM+good.PEM, "\n", "\r\n"), good.KeyPEM).OK()
	lab.Equal(t, "the serial", awaitSerial(t, f.public, root.Pool(), ""), good.SerialNumber.Text(16))
	wildcard := lab.Issue(t, middle, "*.example.com", time.Hour)
	add("*.example.com", wildcard.PEM+middle.PEM+root.PEM, wildcard.KeyPEM).OK()
	lab.Contains(t, f.Must("cert", "list"), "*.example.com on the master: it ends on")
	lab.Contains(t, f.Run("doctor").Stdout, "certificates: warning (*.example.com", "fix: supply a new one with mcp cert add *.example.com")
	f.Must("cert", "remove", "notes.example.com")
	lab.Equal(t, "the serial", awaitSerial(t, f.public, root.Pool(), good.SerialNumber.Text(16)), wildcard.SerialNumber.Text(16))

	secret := strings.Fields(wildcard.KeyPEM)[4]
	lab.Lacks(t, bus.String(), "PRIVATE KEY", secret)
	lab.Equal(t, "finding the key on the master or another worker", f.lab.Outside.Run("grep", "-rqF", secret, f.Master.Dir, idle.Dir).Code, 1)
	f.Master.Env = append(f.Master.Env, quickAlerts)
	f.Master.Restart()
	f.Master.Await("cert.expiring")
	f.awaitAlerts(t, "certificate-not-renewing *.example.com")
	f.Must("cert", "remove", "*.example.com")
	awaitSerial(t, f.public, f.Roots(), "")
	lab.Await(t, func() error { return lab.Same("the edge's files", f.edge.Files("certs"), "[notes.example.com.pem]") })
}

func TestACMERenewsWhenTheCAAsks(t *testing.T) {
	t.Parallel()
	l := lab.Local(t)
	resolver := l.Resolver()
	pebble := l.Pebble(resolver.Addr, nil)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, append(pebble.Env, "MCP_MASTER_ACME_RETRY=100ms")...)
	resolver.Set("notes.example.com. A " + f.edge.Machine.IP)
	f.Deploy(notes(t, "one")).OK()
	serial, atHome := awaitSerial(t, f.public, pebble.Roots, ""), awaitSerial(t, f.Browser(f.worker), pebble.Roots, "")
	res, _ := get(t, f.public, notesURL)
	lab.Check(t, pebble.AskForRenewal(res.TLS.PeerCertificates[0]))
	f.edge.Restart() // or it would ask in six hours
	f.worker.Restart()
	awaitSerial(t, f.public, pebble.Roots, serial)
	pebble.Await("ARI: order", "is a replacement of")
	lab.Equal(t, "the other node's certificate", awaitSerial(t, f.Browser(f.worker), pebble.Roots, ""), atHome)
}
