package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const publicName, internalName = "notes.example.com", "notes.svc.mcp.internal"

// No test dials these. They are only what a connection says of its client.
var stranger, neighbour = netip.MustParseAddrPort("203.0.113.9:1000"), netip.MustParseAddrPort("192.0.2.9:1000")

// newTestProxy is both the edge and the node of a service, whose app answers with the client that it was told of.
func newTestProxy(t *testing.T, rules []rule, log io.Writer, change func(*subjects.Route)) *Proxy {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "app "+r.Header.Get("X-Forwarded-For"))
	}))
	t.Cleanup(app.Close)
	logger := slog.New(slog.NewTextHandler(log, nil))
	listen := func(string, string) (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }
	p := New(Config{
		Listen: listen, InternalCIDRs: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}, MaxConnections: 16, Log: logger,
		Certs:   certs.New(certs.Config{}, filepath.Join(t.TempDir(), "none")),
		Network: hop.New("rift", nil, nil, logger),
	})
	p.rules = rules
	node, err := listen("", "")
	if err != nil {
		t.Fatal(err)
	}
	p.Serve(node)
	t.Cleanup(p.Close)

	public := subjects.Route{Hostname: publicName, Port: spec.HTTPSPort, Mode: spec.ModeL7, Service: "notes"}
	if change != nil {
		change(&public)
	}
	onEdge, internal := public, public
	onEdge.Nodes, internal.Hostname = []string{"rift"}, internalName
	instance, addr := NewInstance(), app.Listener.Addr().String()
	p.Set("test", []Route{
		{Route: onEdge, Public: true},
		{Route: public, ForEdges: true, Instance: instance, Addr: addr},
		{Route: internal, Instance: instance, Addr: addr},
	})
	return p
}

// An entrance is one way in which a client reaches a route.
type entrance struct {
	name, host     string
	client         netip.AddrPort
	inside, isCall bool
}

var entrances = []entrance{
	{name: "edge", host: publicName, client: stranger},
	{name: "own listener", host: internalName, client: neighbour},
	{name: "internal name", host: internalName, client: stranger, inside: true},
	{name: "relay", host: internalName, client: stranger, isCall: true},
}

func (e entrance) conn(t *testing.T) *clientConn {
	return &clientConn{
		port:   spec.HTTPSPort,
		client: e.client,
		inside: e.inside,
		isCall: e.isCall,
		ctx:    t.Context(),
		cancel: func() {},
	}
}

func (e entrance) get(t *testing.T, p *Proxy, path string) *httptest.ResponseRecorder {
	ctx := context.WithValue(t.Context(), connKey{}, &servedConn{Conn: e.conn(t)})
	r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil), httptest.NewRecorder()
	r.Host, r.TLS = e.host, new(tls.ConnectionState)
	p.serveClient(w, r)
	return w
}

// marking is a rule that signs each reply, and refuses the path that has its name.
func marking(name string) rule {
	return rule{request: func(_ *Proxy, _ *Route, next handler) handler {
		return func(w http.ResponseWriter, r *http.Request, client netip.Addr) {
			w.Header().Add("Passed", name)
			if r.URL.Path == "/"+name {
				http.Error(w, "refused "+client.String(), http.StatusForbidden)
				return
			}
			next(w, r, client)
		}
	}}
}

func TestRulesRunOnceAndInOrderByEveryEntrance(t *testing.T) {
	p := newTestProxy(t, []rule{marking("a"), {}, marking("b")}, io.Discard, nil)
	for _, e := range entrances {
		for _, c := range []struct{ path, passed, answer string }{
			{"/", "a b", "app"},
			{"/a", "a", "refused"},
			{"/b", "a b", "refused"},
		} {
			w := e.get(t, p, c.path)
			passed, body := strings.Join(w.Header()["Passed"], " "), strings.TrimSpace(w.Body.String())
			if want := c.answer + " " + e.client.Addr().String(); passed != c.passed || body != want {
				t.Errorf("%s by %s passed %q and got %q, want %q and %q", c.path, e.name, passed, body, c.passed, want)
			}
		}
	}
}

func TestAHopDoesNotRunRulesAgain(t *testing.T) {
	p := newTestProxy(t, []rule{marking("a")}, io.Discard, nil)
	r, w := httptest.NewRequest(http.MethodGet, "/a", nil), httptest.NewRecorder()
	r.Header.Set(headerRoute, publicName)
	r.Header.Set("X-Forwarded-For", "203.0.113.9")
	p.serveEdge(w, r)
	if w.Body.String() != "app 203.0.113.9" {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
}

func TestConnectionRulesHoldByEveryEntrance(t *testing.T) {
	for _, e := range entrances {
		for _, accept := range []bool{true, false} {
			filter := rule{connection: func(*Proxy, *Route) connFilter {
				return func(client netip.Addr) bool { return accept && client == e.client.Addr() }
			}}
			p := newTestProxy(t, []rule{filter}, io.Discard, func(r *subjects.Route) { r.Mode = spec.ModeL4 })
			client, server := net.Pipe()
			conn := e.conn(t)
			conn.Conn = server
			p.tasks.Go(func() {
				defer server.Close()
				p.serveStream(conn, p.visible(spec.HTTPSPort, e.host, conn))
			})
			_, _ = io.WriteString(client, "GET / HTTP/1.0\r\n\r\n") // it fails if the connection is refused
			reply, _ := io.ReadAll(client)
			if served := bytes.Contains(reply, []byte("200 OK")); served != accept {
				t.Errorf("by %s, with a filter that says %t, got %q", e.name, accept, reply)
			}
		}
	}
}

func TestRules(t *testing.T) {
	redirected := func(r *subjects.Route) { r.RedirectTo = "www.example.com" }
	for _, c := range []struct {
		name             string
		change           func(*subjects.Route)
		status           int
		location, logged string
	}{
		{"none", nil, http.StatusOK, "", ""},
		{"access log", func(r *subjects.Route) { r.AccessLog = true }, http.StatusOK, "", "path=/page protocol=HTTP/1.1 status=200"},
		{"redirect", redirected, http.StatusPermanentRedirect, "https://www.example.com/page?token=1", ""},
		{"both", func(r *subjects.Route) { redirected(r); r.AccessLog = true },
			http.StatusPermanentRedirect, "https://www.example.com/page?token=1", "status=308"},
	} {
		for _, e := range entrances {
			var log bytes.Buffer
			w := e.get(t, newTestProxy(t, rules, &log, c.change), "/page?token=1")
			if w.Code != c.status || w.Header().Get("Location") != c.location {
				t.Errorf("%s by %s: got %d to %q", c.name, e.name, w.Code, w.Header().Get("Location"))
			}
			if text := log.String(); !strings.Contains(text, c.logged) || (text == "") != (c.logged == "") {
				t.Errorf("%s by %s: logged %q, want %q", c.name, e.name, text, c.logged)
			}
		}
	}
}

func TestAStrangerReachesNoRuleOfAnInternalRoute(t *testing.T) {
	p := newTestProxy(t, []rule{marking("a")}, io.Discard, nil)
	w := entrance{host: internalName, client: stranger}.get(t, p, "/")
	if w.Code != http.StatusMisdirectedRequest || w.Header()["Passed"] != nil {
		t.Errorf("got %d with %v", w.Code, w.Header())
	}
}

func TestRulesThatARouteDoesNotUseAllocateNothing(t *testing.T) {
	reached := false
	chain := handler(func(http.ResponseWriter, *http.Request, netip.Addr) { reached = true })
	for _, rule := range rules {
		if rule.request != nil {
			chain = rule.request(nil, new(Route), chain)
		}
	}
	if n := testing.AllocsPerRun(10, func() { chain(nil, nil, stranger.Addr()) }); n != 0 || !reached {
		t.Errorf("%v allocations; reached the end: %t", n, reached)
	}
}
