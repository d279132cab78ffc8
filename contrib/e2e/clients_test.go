package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestAppSeesTheRealClient(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{})
	f.Deploy(notes(t, "one")).OK()
	f.Deploy(service("vault", process(t, "api", "one", "SPEAK=tls", "PROXY=1"), "health.path = '/health'", publicRoute("vault.example.com"), `mode = "l4"`, "proxy_protocol = true", "access_log = true",
		process(t, "game", "one", "PROXY=1"), publicRoute("game.example.com"), `mode = "tcp"`, "port = 7777", "proxy_protocol = true")).OK()

	for edge, client := range map[string]string{f.edge.Machine.IP: l.Outside.IP, f.edge.Machine.IPv6: l.Outside.IPv6} {
		b := f.Browser(f.edge)
		b.IP = edge
		for name, want := range map[string]string{"X-Forwarded-For": client, "X-Real-Ip": client, "X-Forwarded-Proto": "https", "X-Forwarded-Host": "notes.example.com",
			"Forwarded": "", "X_forwarded_for": "", "X-Forwarded-Port": "", "Mcp-Route": "", "Mcp-Hurry": ""} {
			_, got := get(t, b, notesURL+"/header/"+name, name, "forged", "Connection", name)
			lab.Equal(t, name, got, "["+want+"]")
			_, got = get(t, b, notesURL+"/header/"+name, name, "forged")
			lab.Equal(t, name, got, "["+want+"]")
		}
		lab.Equal(t, "the host", b.Must("https://NOTES.example.com:443/host"), "NOTES.example.com:443")
		b.Transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
		lab.Equal(t, "the l4 client", b.Must("https://vault.example.com/client"), client)
		lab.Equal(t, "the tcp client", b.Must("http://game.example.com:7777/client"), client)
		f.edge.Await("msg=connection client=" + client + " route=vault.example.com")
	}
}

func TestEachRequestGoesByItsOwnName(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	vps := l.Machine("vps")
	c := l.Cluster(vps)
	node := c.Join(vps, lab.NodeOptions{Edge: true})
	c.Deploy(notes(t, "notes")).OK()
	c.Deploy(service("wiki", process(t, "web", "wiki"), publicRoute("wiki.example.com"))).OK()
	c.Deploy(service("vault", process(t, "api", "vault", "SPEAK=tls"), publicRoute("vault.example.com"), `mode = "l4"`)).OK()
	c.Deploy(service("admin", process(t, "web", "admin"), internalRoute)).OK()

	b, dials := http2Browser(c.Browser(node)), 0
	b.Transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials++
		return b.Dial(ctx, network, address)
	}
	for host, want := range map[string]string{"notes.example.com": "200 notes", "wiki.example.com": "200 wiki", "vault.example.com": "421", "other.example.com": "421",
		"admin.svc.mcp.internal": "421", "notes.svc.mcp.internal": "421"} {
		res, body := get(t, b, notesURL, "Host", host)
		lab.Contains(t, fmt.Sprint(res.Proto, " ", res.StatusCode, " ", body), "HTTP/2.0 "+want)
	}
	lab.Equal(t, "the connections", dials, 1)
	res, _ := get(t, c.Browser(node), "http://admin.svc.mcp.internal")
	lab.Equal(t, "an internal name on port 80", res.StatusCode, http.StatusNotFound)
}

func TestRedirectsErrorsAndLogs(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one") + "redirect_from = ['www.example.com']\naccess_log = true").OK()
	for from, to := range map[string]string{
		"http://notes.example.com/a%2Fb?c=d%20e": "https://notes.example.com/a%2Fb?c=d%20e",
		"http://notes.example.com:8080//x.test":  "https://notes.example.com:8443//x.test",
		"http://www.example.com/a":               "https://notes.example.com/a",
		"https://www.example.com/a?b":            "https://notes.example.com/a?b",
		"https://www.example.com:8443/":          "https://notes.example.com:8443/",
	} {
		res, _ := get(t, f.public, from)
		lab.Equal(t, from, []any{res.StatusCode, res.Header.Get("Location")}, []any{http.StatusPermanentRedirect, to})
	}
	f.Deploy(service("other", process(t, "web", "two"), publicRoute("www.example.com"))).Fails(1, "belongs to the service notes")

	f.public.Must(notesURL + "/run?token=hunter2")
	f.edge.Await("msg=request client=127.", "host=notes.example.com method=GET path=/run protocol=HTTP/1.1 status=200 bytes=26")
	lab.Lacks(t, f.edge.Log(), "hunter2")

	failsWith := func(path string, status int, cause string) {
		t.Helper()
		res, page := get(t, f.public, notesURL+path)
		id := res.Header.Get("X-Request-Id")
		lab.Equal(t, "the page", page, fmt.Sprintf("%d %s\nrequest id: %s\n", status, http.StatusText(status), id))
		lab.Contains(t, regexp.MustCompile("request_id="+id+".*").FindString(f.edge.Log()), cause)
	}
	failsWith("/drop", http.StatusBadGateway, "node rift: EOF")
	f.Must("stop", "notes")
	failsWith("/", http.StatusServiceUnavailable, "node rift: no instance is ready")

	f.public.Refused("https://unknown.example.com")
	f.public.Transport.TLSClientConfig = &tls.Config{RootCAs: f.Roots(), MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}
	f.public.Refused("https://www.example.com")
	f.edge.Await(`no route for \"unknown.example.com\"`, "unsupported versions")
	f.public.Transport.TLSClientConfig = &tls.Config{RootCAs: f.Roots(), MaxVersion: tls.VersionTLS12}

	lab.Slow(t)
	f.worker.Kill()
	failsWith("/", http.StatusBadGateway, "connection refused")
}

func TestIdleConnectionsCannotExhaustTheProxy(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	vps, crowd := l.Machine("vps"), l.Machine("crowd")
	c := l.Cluster(vps)
	edge := c.Join(vps, lab.NodeOptions{Role: subjects.RoleEdge, Env: []string{"MCP_AGENT_PROXY_MAX_CONNECTIONS=50"}})
	c.Join(l.Machine("home"), lab.NodeOptions{NoAddress: true})
	c.Deploy(notes(t, "one")).OK()
	c.Deploy(service("echo", process(t, "echo", "", "SPEAK=echo"), publicRoute("echo.example.com"), `mode = "tcp"`, "port = 7")).OK()
	public := c.Browser(edge)
	quiet, before := openSocket(t, public, "notes.example.com"), edge.OpenFiles()

	for i := range 400 {
		conn, err := crowd.Dial(t.Context(), "tcp", vps.Addr([]int{443, 443, 7, 80, 9444}[i%5]))
		lab.Check(t, err)
		defer conn.Close()
		if i%5 == 0 { // a request whose body never comes; it may lose its seat meanwhile
			fmt.Fprint(tls.Client(conn, &tls.Config{RootCAs: c.Roots(), ServerName: "notes.example.com"}), "POST /post HTTP/1.1\r\nHost: notes.example.com\r\nContent-Length: 999999\r\n\r\n")
		}
	}
	lab.Equal(t, "the reply", public.Must(notesURL), "one")
	quiet.echoes()
	edge.Await("max_connections")
	lab.Await(t, func() error {
		return lab.Same("having at most two files for each seat", edge.OpenFiles() <= before+2*50+64, true)
	})
}
