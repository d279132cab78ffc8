package e2e

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestRulesHoldByEveryWayIn(t *testing.T) {
	onEachPath(t, func(t *testing.T, f *fleet) {
		f.setUsers(t, "alice", "right", "-B")
		f.Deploy(notes(t, "web") + `compress = true
			max_body = "1KiB"
			headers = { Strict-Transport-Security = "max-age=1", Server = "" }` +
			under("/closed", `allow = ["192.0.2.0/24"]`, `headers = { X-Why = "closed" }`) + under("/open", `allow = ["127.0.0.0/8"]`) +
			under("/slow", `rate_limit = "2/1h"`) + under("/private", `auth = { basic = "users" }`) +
			process(t, "shut", "shut") + tcpRoute(5001, `allow = ["192.0.2.1"]`) + process(t, "few", "few") + tcpRoute(5002, `rate_limit = "1/1h"`)).OK()

		// All that follows is from the nodes' disks.
		f.Master.Stop()
		awaitMetrics := metricsOf(t, f.edge)
		f.worker.Restart()
		for _, d := range f.doors(t) {
			d.Await("https://"+d.host, "web")
			d.wants("403", "/closed", "X-Forwarded-For: 192.0.2.1")
			lab.Equal(t, "a refusal's header", d.send("GET /closed").Header.Get("X-Why"), "closed")
			d.wants("web /open", "/open")
			d.wants("web /slow", "/slow")
			d.wants("web /slow", "/slow")
			res := d.send("GET /slow", "X-Forwarded-For: 192.0.2.1")
			lab.Equal(t, "a request over the rate", []any{res.StatusCode, res.Header.Get("Retry-After") != ""}, "[429 true]")
			lab.Contains(t, d.send("GET /private").Header.Get("WWW-Authenticate"), `Basic realm="notes"`)
			d.wants("401", "/private", basic("alice", "wrong"))
			d.wants("web /private", "/private", basic("alice", "right"))
			checkBodyLimit(t, d)
			checkReplies(t, d)
		}
		for _, d := range f.doors(t)[:2] { // a node's port is the same under any name
			d.Refused("http://" + d.host + ":5001")
			lab.Equal(t, "the first connection", d.Must("http://"+d.host+":5002"), "few")
			d.Refused("http://" + d.host + ":5002")
		}
		const refused = `mcp_requests_refused_total{reason="%s",service="notes"} %d` + "\n"
		awaitMetrics(fmt.Sprintf(refused, "allow", 3), fmt.Sprintf(refused, "rate_limit", 2), fmt.Sprintf(refused, "auth", 2), fmt.Sprintf(refused, "max_body", 4))

		// A secret that is missing means no entry, until the master is back.
		f.edge.Stop()
		lab.Check(t, os.RemoveAll(filepath.Join(f.edge.Dir, "route-secrets")))
		f.edge.Start()
		edge := f.doors(t)[0]
		edge.wants("503", "/private", basic("alice", "right"))
		f.edge.Await("does not have the secret users")
		f.Master.Start()
		lab.Await(t, func() error {
			return lab.Same("the reply", edge.ask("/private", basic("alice", "right")), "web /private")
		})
	})
}

func tcpRoute(port int, rules string) string {
	return fmt.Sprintf("\n[[components.routes]]\nmode = 'tcp'\npublic = true\nport = %d\n%s\n", port, rules)
}

func checkBodyLimit(t *testing.T, d door) {
	second := *d.Browser
	second.Transport = d.Transport.Clone()
	second.Client = &http.Client{Transport: second.Transport, Timeout: lab.Patience}
	defer second.CloseIdleConnections()
	for _, b := range []*lab.Browser{d.Browser, http2Browser(&second)} {
		for size, want := range map[int]int{1024: 200, 1025: 413} {
			text := strings.Repeat("x", size)
			for _, body := range []io.Reader{strings.NewReader(text), iotest.HalfReader(strings.NewReader(text))} { // with a length, and without
				res, err := b.Post("https://"+d.host+"/post", "", body)
				lab.Check(t, err)
				res.Body.Close()
				lab.Equal(t, fmt.Sprintf("the status for %d bytes over %s by %s", size, res.Proto, d.name), res.StatusCode, want)
			}
		}
	}
}

func checkReplies(t *testing.T, d door) {
	const accept = "Accept-Encoding: gzip"
	res := d.send("GET /page?type=text/html&n=100000", accept)
	lab.Equal(t, "the headers", []any{res.Header["Strict-Transport-Security"], res.Header["Server"], res.Header["Vary"]}, "[[max-age=1] [] [Accept-Encoding]]")
	unpacked, err := gzip.NewReader(res.Body)
	lab.Check(t, err)
	n, err := io.Copy(io.Discard, unpacked)
	lab.Equal(t, "the page's length", []any{n, err}, "[100001 <nil>]")
	lab.Equal(t, "the encoding for a client that asks for none", d.send("GET /page?type=text/html&n=100000").Header["Content-Encoding"], "[]")

	// Both stay open after their first line.
	events := d.send("GET /page?type=text/event-stream", accept)
	line, err := bufio.NewReader(events.Body).ReadString('\n')
	lab.Equal(t, "the start of a stream", []any{line, err, events.Header["Content-Encoding"]}, "[\n <nil> []]")
	unpacked, err = gzip.NewReader(d.send("GET /page?type=text/html", accept).Body)
	lab.Check(t, err)
	line, err = bufio.NewReader(unpacked).ReadString('\n')
	lab.Equal(t, "the start of a slow page", []any{line, err}, "[\n <nil>]")
	lab.Check(t, openSocket(t, d.Browser, d.host).CloseNow())
}

func TestChangingRulesDisturbsNothing(t *testing.T) {
	onEachPath(t, func(t *testing.T, f *fleet) {
		f.setUsers(t, "alice", "first", "-B")
		f.Deploy(notes(t, "one")).OK()
		run, socket := f.public.Must(notesURL+"/run"), openSocket(t, f.public, "notes.example.com")
		load := startLoad(t, f.Cluster, f.edge, 50*time.Millisecond)
		guarded := notes(t, "one") + "allow = ['127.0.0.0/8']\nrate_limit = '1000000/s'\ncompress = true" + under("/admin", "auth = { basic = 'users' }")
		f.Deploy(guarded).OK()
		load.await()
		f.setUsers(t, "alice", "second", "-m")
		f.feed(t, "alice:third", "secret", "set", "users").Fails(1, "line 1 is not NAME:HASH", "htpasswd -nB")
		for _, d := range f.doors(t) {
			d.wants("401", "/admin", basic("alice", "first"))
			d.wants("one /admin", "/admin", basic("alice", "second"))
		}
		f.Run("secret", "remove", "users").Fails(1, "used by notes")
		if strings.HasSuffix(t.Name(), subjects.PathDirect) { // only a node with an address takes --direct
			f.Deploy(notes(t, "one"), "--direct", "-n", "rift").Fails(1, "the rules of notes differ from those that the edges have")
		}
		lab.Contains(t, f.Must("rollback", "notes"), "route: warning (notes.example.com/admin has no auth in this revision)")
		load.finish()
		lab.Equal(t, "the edge's secrets", f.edge.Files("route-secrets"), "[]")

		page := f.lab.Outside.Write("page.html", "\ufeff<h1>Back at noon</h1>")
		lab.Contains(t, f.Must("maintenance", "on", "notes", "--page", page), "edge: ok", "maintenance: ok")
		lab.Contains(t, f.Deploy(guarded).OK(), "maintenance: warning")
		for _, d := range f.doors(t) {
			res, body := get(t, d.Browser, "https://"+d.host)
			lab.Equal(t, "the reply by "+d.name, []any{res.StatusCode, body}, "[503 <h1>Back at noon</h1>]")
		}
		lab.Contains(t, f.Must("status")+f.Must("route", "list"), "mcp maintenance off notes", "rate_limit=1000000/s maintenance compress")
		f.Run("maintenance", "on", "notes", "--page", f.lab.Outside.Write("large.html", strings.Repeat("x", 65<<10))).Fails(2, "limit of 64 KiB")
		f.Must("maintenance", "off", "notes")
		socket.echoes()
		lab.Equal(t, "the run", f.public.Must(notesURL+"/run"), run)
		lab.Await(t, func() error { return lab.Has(f.Must("events"), "maintenance.on", "maintenance.off") })
	})
}

func TestOnlyATrustedProxyStatesItsClient(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "web") + under("/listed", `allow = ["203.0.113.0/24"]`) + under("/slow", `rate_limit = "1/1h"`)).OK()
	const from, mirror = "X-Forwarded-For: 10.0.0.1, ", "Mirror: X-Forwarded-For X-Real-Ip"
	edge, node := f.doors(t)[0], f.doors(t)[1]
	edge.wants("403", "/listed", from+"203.0.113.7")
	lab.Lacks(t, edge.ask("/", from+"203.0.113.7", mirror), "203.0.113.7")

	for _, n := range []*lab.Node{f.edge, f.worker} {
		n.Env = append(n.Env, "MCP_AGENT_PROXY_TRUSTED_PROXIES=127.0.0.0/8")
		n.Restart()
	}
	edge.Await(notesURL, "web")
	edge.wants("web /listed [203.0.113.7] [203.0.113.7]", "/listed", from+"203.0.113.7", mirror)
	edge.wants("403", "/listed", "X-Forwarded-For: 203.0.113.7, 198.51.100.1")
	edge.wants("web /slow", "/slow", from+"2001:db8::1")
	edge.wants("429", "/slow", from+"2001:db8::2")
	edge.wants("web /slow", "/slow", from+"2001:db8:1::1")
	node.wants("421", "/", from+"203.0.113.7") // a load balancer's private address makes no stranger internal
	node.wants("web /", "/", from+"10.0.0.2")
}

// The relay's own container has a private address, which is on the list. Only the address that the node is seen at counts.
func TestARelayCannotStateItsClient(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	home := l.BehindNAT("home")
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{})
	f.Join(home, lab.NodeOptions{Engine: home.Engine(lab.Podman), NoAddress: true})
	f.Deploy(service("caller", `node = "home"`, container("web", l.Push("app:v1", "one")), publicRoute("caller.example.com"))).OK()
	f.Deploy(service("api", `node = "rift"`, process(t, "web", "api"), internalRoute,
		internalRoute, "path = '/private'", "allow = ['10.0.0.0/8', '172.16.0.0/12', '192.168.0.0/16', '127.0.0.0/8']")).OK()
	const fetch = "https://caller.example.com/fetch?url=https://api.svc.mcp.internal"
	f.public.Await(fetch, "api")
	lab.Contains(t, f.public.Must(fetch+"/header/X-Forwarded-For"), "[198.51.100.")
	lab.Contains(t, f.public.Must(fetch+"/private"), "403 Forbidden")
}
