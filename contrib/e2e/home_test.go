package e2e

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// dnsFleet has its worker behind NAT, and a master that can write to a real name server.
type dnsFleet struct {
	*fleet
	ns     *lab.NameServer
	pebble *lab.Pebble
	// lan is a client in the worker's own network. It and public trust only the ACME server.
	lan *lab.Browser
}

func newDNSFleet(t *testing.T, records []string, masterEnv ...string) *dnsFleet {
	l := lab.New(t)
	ns := l.NameServer(records...)
	pebble := l.Pebble(ns.Addr, map[string]any{"httpPort": 9, "tlsPort": 9}) // only the DNS challenge can work
	home := l.BehindNAT("home")
	f := &dnsFleet{ns: ns, pebble: pebble}
	f.fleet = newFleet(l, home, lab.NodeOptions{NoAddress: true}, slices.Concat(pebble.Env, ns.Env, masterEnv)...)
	f.lan = f.Browser(f.worker)
	f.lan.From = home.Router
	for _, b := range []*lab.Browser{f.lan, f.public} {
		b.Transport.TLSClientConfig = &tls.Config{RootCAs: pebble.Roots}
	}
	return f
}

func (f *dnsFleet) awaitRecords(t *testing.T, want ...string) {
	t.Helper()
	lab.Await(t, func() error { return lab.Same("the records", f.ns.Records(), want) })
}

func TestRealCertificatesAtHome(t *testing.T) {
	t.Parallel()
	f := newDNSFleet(t, nil)
	traffic := f.watch(t, "mcp.>")
	deployed := f.Deploy(service("photos", process(t, "web", "photos"), internalRoute, `hostname = "photos.home.example.com"`)).OK()
	lab.Contains(t, deployed, "photos.home.example.com has the cluster's certificate for now", "run: mcp secret set dns-key")
	f.feed(t, "d3Jvbmc=", "secret", "set", "dns-key").OK()
	lab.Await(t, func() error { return lab.Has(f.Must("cert", "list"), "NOTAUTH, BADSIG; check the key") })
	f.feed(t, lab.TSIGKey+"\n", "secret", "set", "dns-key").OK()
	f.lan.Await("https://photos.home.example.com", "photos")
	f.public.Refused("https://photos.home.example.com")
	f.Run("secret", "remove", "dns-key").Fails(1, "[acme.dns]")

	f.Deploy(service("pages", process(t, "web", "pages"), publicRoute("*.pages.example.com"))).OK()
	f.Deploy(service("films", process(t, "web", "films"), publicRoute("films.example.com"), `headers = {X-Rule = "kept"}`,
		publicRoute("films.example.com"), `path = "/admin"`, `allow = ["192.0.2.0/24"]`)).OK()
	for _, b := range []*lab.Browser{f.public, f.lan} {
		b.Await("https://any.pages.example.com", "pages")
		b.Await("https://films.example.com", "films")
	}
	f.awaitRecords(t)
	lab.Lacks(t, traffic.String(), lab.TSIGKey, "PRIVATE KEY")
	lab.Equal(t, "finding the credential on a node", f.lab.Outside.Run("grep", "-rqF", lab.TSIGKey, f.worker.Dir, f.edge.Dir).Code, 1)

	f.worker.Machine.Sever()
	f.worker.Restart()
	res, body := get(t, f.lan, "https://films.example.com/header/X-Forwarded-For")
	lab.Equal(t, "the reply with the internet down", []string{body, res.Header.Get("X-Rule")}, "[[192.168.1.1] kept]")
	_, err := f.lan.Fetch("https://films.example.com/admin")
	lab.Contains(t, fmt.Sprint(err), "403")
}

func TestASuppliedCertificateOnAnInternalRoute(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(service("notes", process(t, "web", "one"), internalRoute, `hostname = "notes.example.com"`)).OK()
	root := lab.Issue(t, nil, "root", time.Hour)
	own := lab.Issue(t, root, "notes.example.com", time.Hour)
	f.Must("cert", "add", "notes.example.com", "--cert", f.lab.Outside.Write("chain.pem", own.PEM+root.PEM), "--key", f.lab.Outside.Write("key.pem", own.KeyPEM))
	lab.Equal(t, "the serial", awaitSerial(t, f.Browser(f.worker), root.Pool(), ""), own.SerialNumber.Text(16))
}

func TestPublicRecordsAreMadeAndOthersLeftAlone(t *testing.T) {
	t.Parallel()
	theirs := []string{"alias CNAME elsewhere.example.net.", "mine A 192.0.2.7", `notes TXT "hello"`}
	f := newDNSFleet(t, theirs, "MCP_MASTER_ACME_DNS_RECORDS=true", "MCP_MASTER_DNS_CHECK=true")
	with := func(records ...string) []string { return slices.Sorted(slices.Values(slices.Concat(theirs, records))) }
	f.Master.Await("dns.failed", "mcp secret set dns-key")
	f.feed(t, lab.TSIGKey, "secret", "set", "dns-key").OK()
	f.Master.Await("dns.repaired")

	lab.Contains(t, f.Deploy(notes(t, "one")).OK(), "dns: ok")
	others := service("others", process(t, "web", "one"), publicRoute("mine.example.com"), publicRoute("alias.example.com"), publicRoute("*.w.example.com"))
	lab.Await(t, func() error { return lab.Has(f.Deploy(others).OK(), "mine.example.com leads to 192.0.2.7") })
	ip := f.edge.Machine.IP
	f.awaitRecords(t, with("notes A "+ip, "*.w A "+ip)...)
	lab.Contains(t, f.Must("events", "--kind", subjects.EventDNSAdded), "notes.example.com A "+ip)

	f.Must("undeploy", "others")
	f.Master.Kill()
	f.edge.Env = append(f.edge.Env, "MCP_AGENT_NODE_PUBLIC_IPS=192.0.2.1,2001:db8:1::1")
	f.edge.Restart()
	f.Master.Start()
	f.awaitRecords(t, with("notes A 192.0.2.1", "notes AAAA 2001:db8:1::1")...)
	f.awaitCalm(t)
	f.Must("undeploy", "notes")
	f.awaitRecords(t, theirs...)
}

func TestAChallengeThatACrashLeftIsRemoved(t *testing.T) {
	t.Parallel()
	// The zone names a second server, which never has the answer, so the master is still waiting when it dies.
	f := newDNSFleet(t, []string{"@ NS absent.example.net."})
	f.feed(t, lab.TSIGKey, "secret", "set", "dns-key").OK()
	f.Deploy(service("notes", process(t, "web", "one"), internalRoute, `hostname = "notes.example.com"`)).OK()
	lab.Contains(t, strings.Join(f.ns.Records(), ","), "_acme-challenge.notes TXT")
	f.Master.Kill()
	f.Master.Env = append(f.Master.Env, "MCP_MASTER_ACME_DNS_WAIT=1s")
	f.Master.Start()
	f.lan.Await(notesURL, "one")
	f.awaitRecords(t)
}
