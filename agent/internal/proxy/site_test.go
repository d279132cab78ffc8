package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func TestMatch(t *testing.T) {
	at := func(path string, rules spec.Rules, leaves ...string) *Route {
		return &Route{Route: subjects.Route{Mode: spec.ModeL7, Path: path, Rules: rules, Leaves: leaves}}
	}
	open, guarded := spec.Rules{}, spec.Rules{Auth: &spec.Auth{Basic: "users"}}
	for _, c := range []struct {
		routes []*Route
		want   map[string]string // by the path that is asked for: the route's, or a status
	}{
		{[]*Route{at("", guarded)}, map[string]string{"/a/../b": "", "//x": "", "*": ""}},
		{[]*Route{at("", open), at("/admin", guarded), at("/admin/open", open), at("/docs", open)}, map[string]string{
			"/": "", "/admins": "", "/a%2Fb/x|y": "", "/Docs": "", "/docs/admin": "/docs", "/admin": "/admin", "/admin/": "/admin",
			"/admin/Open": "/admin", "/admin/open/x": "/admin/open", "/Admin": "400", "//admin": "400", "/admin;x": "400",
			"/admin%2Fopen": "400", "/admin/open/../x": "400", "/docs/%2e%2e/admin": "400", "*": "400",
		}},
		{[]*Route{at("/api", open)}, map[string]string{"/api/x": "/api", "/": "404", "/API": "404", "/api/../x": "400"}},
		{[]*Route{at("", open, "/admin")}, map[string]string{"/": "", "/admin/x": "503", "/ADMIN": "400"}},
		{[]*Route{at("", open), at("/login", spec.Rules{RateLimit: "1/1m"})}, map[string]string{"/Login": "400"}},
		{[]*Route{at("", spec.Rules{Auth: &spec.Auth{Basic: "users", Except: []string{"/hook"}}})}, map[string]string{"/hook/x": "", "/hook/..;/x": "400"}},
	} {
		s := newSite(c.routes)
		for raw, want := range c.want {
			route, refusal := s.match(raw)
			var got string
			if refusal != nil {
				got = fmt.Sprint(refusal.status)
			} else {
				got = route.Path
			}
			if got != want {
				t.Errorf("%s leads to %q, want %q", raw, got, want)
			}
		}
	}
}

func TestClientBehind(t *testing.T) {
	p := &Proxy{cfg: Config{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}}
	for _, c := range []struct {
		conn         *clientConn
		stated, want string
	}{
		{&clientConn{client: stranger}, "10.0.0.1", "203.0.113.9"},
		{&clientConn{client: neighbour, isCall: true}, "10.0.0.1", "192.0.2.9"},
		{&clientConn{client: neighbour}, "", "192.0.2.9"},
		{&clientConn{client: neighbour}, "10.0.0.1, 198.51.100.1", "198.51.100.1"},
		{&clientConn{client: neighbour}, "10.0.0.1|198.51.100.1:80,192.0.2.3", "198.51.100.1"},
		{&clientConn{client: neighbour}, "[2001:db8::1]:80", "2001:db8::1"},
		{&clientConn{client: neighbour}, "::ffff:198.51.100.1", "198.51.100.1"},
		{&clientConn{client: neighbour}, "10.0.0.1, unknown", "192.0.2.9"},
	} {
		r := &http.Request{Header: http.Header{"X-Forwarded-For": strings.Split(c.stated, "|")}}
		if got := p.clientBehind(c.conn, r).String(); got != c.want {
			t.Errorf("%v stating %q is taken for %s, want %s", c.conn.client, c.stated, got, c.want)
		}
	}
}

func TestANodeRefusesAnEdgeThatMissedItsGuards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open, guarded := new(Route), &Route{Route: subjects.Route{Guards: "new"}}
		guarded.graceUntil = graceAfter(open, guarded)
		again := &Route{Route: guarded.Route}
		again.graceUntil = graceAfter(guarded, again)
		if !again.trusts("") {
			t.Error("edges get no time to hear of the change")
		}
		time.Sleep(guardsGrace)
		if again.trusts("") || again.trusts("old") || !again.trusts("new") || !open.trusts("old") {
			t.Error("after that time it does not go by the guards")
		}
	})

	p := newTestProxy(t, rules, t.Output(), func(r *subjects.Route) { r.Guards = "new" })
	for stated, want := range map[string]int{publicName: 503, publicName + " old": 503, publicName + " new": 200} {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.Header.Set(headerRoute, stated)
		if p.serveEdge(w, r); w.Code != want {
			t.Errorf("an edge that says %q gets %d, want %d", stated, w.Code, want)
		}
	}
}

func TestGuardsHoldByEveryEntrance(t *testing.T) {
	for _, c := range []struct {
		change  func(*subjects.Route)
		want    string
		counted subjects.Refusals
	}{
		{func(r *subjects.Route) { r.Allow = []string{"198.51.100.0/24", "::1"} }, "403 403", subjects.Refusals{Allow: 2}},
		{func(r *subjects.Route) { r.Allow = []string{"203.0.113.9", "192.0.2.1/24"} }, "200 200", subjects.Refusals{}},
		{func(r *subjects.Route) { r.RateLimit = "1/1h" }, "200 429", subjects.Refusals{RateLimit: 1}},
		{func(r *subjects.Route) { r.Maintenance = new(subjects.Maintenance) }, "503 503", subjects.Refusals{Maintenance: 2}},
		{func(r *subjects.Route) { r.Auth = &spec.Auth{Basic: "missing"} }, "503 503", subjects.Refusals{Auth: 2}},
	} {
		for _, e := range entrances {
			p := newTestProxy(t, rules, t.Output(), c.change)
			got := fmt.Sprint(e.get(t, p, "/").Code, e.get(t, p, "/").Code)
			if counted := p.Totals()["notes"].Refused; got != c.want || counted != c.counted {
				t.Errorf("by %s: got %s and counted %+v, want %s and %+v", e.name, got, counted, c.want, c.counted)
			}
		}
	}
}

func TestWhatIsCompressed(t *testing.T) {
	for headers, want := range map[string]bool{
		"Content-Type: text/html; charset=utf-8":               true,
		"Content-Type: application/ld+json":                    true,
		"Content-Type: text/plain|Content-Length: 2000":        true,
		"Content-Type: text/plain":                             false,
		"Content-Type: text/html|Content-Length: 200":          false,
		"Content-Type: text/event-stream":                      false,
		"Content-Type: application/grpc+json":                  false,
		"Content-Type: application/stream+json":                false,
		"Content-Type: application/x-ndjson":                   false,
		"Content-Type: image/png|Content-Length: 2000":         false,
		"Content-Type: text/html|Content-Encoding: br":         false,
		"Content-Type: text/html|Cache-Control: no-transform":  false,
		"Content-Type: application/json|X-Accel-Buffering: no": false,
	} {
		header := http.Header{}
		for line := range strings.SplitSeq(headers, "|") {
			name, value, _ := strings.Cut(line, ": ")
			header.Set(name, value)
		}
		if isCompressible(http.StatusOK, header) != want || isCompressible(http.StatusPartialContent, header) {
			t.Errorf("%s: want %t, and never for a part", headers, want)
		}
	}
	for accepted, want := range map[string]bool{"gzip": true, "br, GZIP;q=0.5": true, "gzip;q=0": false, "br": false, "": false} {
		if acceptsGzip([]string{accepted}) != want {
			t.Errorf("%q accepting gzip is not %t", accepted, want)
		}
	}
}
