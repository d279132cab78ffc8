package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestZoneAnswersDig(t *testing.T) {
	t.Parallel()
	lab.Need(t, "dig")
	l := lab.New(t)
	hub, a, b := l.Machine("hub"), l.Machine("a"), l.Machine("b")
	resolver := l.Resolver("b.example.net. A "+b.IP, "b.example.net. AAAA "+b.IPv6)
	c := l.Cluster(hub, "MCP_MASTER_DNS_LISTEN=:53", "MCP_MASTER_DNS_RESOLVERS="+resolver.Addr, "MCP_MASTER_TIMEOUTS_HEALTH_CHECK=1s")
	first := c.Join(a, lab.NodeOptions{})
	c.Join(b, lab.NodeOptions{NoAddress: true, Flags: []string{"--address", "b.example.net:9444"}})
	c.Deploy(service("notes", "replicas = 2", process(t, "web", "one"), internalRoute, internalRoute, `hostname = "api.v2.svc.mcp.internal"`)).OK()

	dig := func(args string) string {
		return l.Outside.Must(append([]string{"dig", "@" + hub.IP, "+norecurse", "+tries=1"}, strings.Fields(args)...)...)
	}
	answers := func(args string, want ...string) {
		t.Helper()
		lab.Await(t, func() error {
			return lab.Same(args, slices.Sorted(slices.Values(strings.Fields(dig("+short "+args)))), want)
		})
	}
	answers("notes.svc.mcp.internal", a.IP, b.IP)
	answers("+tcp API.v2.SVC.mcp.internal", a.IP, b.IP)
	answers("notes.svc.mcp.internal AAAA", b.IPv6)
	answers("b.node.svc.mcp.internal", b.IP)
	lab.Contains(t, dig("+noall +answer a.node.svc.mcp.internal"), "5\tIN\tA\t"+a.IP)
	lab.Contains(t, dig("svc.mcp.internal SOA"), "flags: qr aa;", "ANSWER: 1", "master.node.svc.mcp.internal. hostmaster.svc.mcp.internal.")
	lab.Contains(t, dig("svc.mcp.internal NS"), "NS\tmaster.node.svc.mcp.internal.", hub.IP+"\n")
	for args, status := range map[string]string{
		"nothing.svc.mcp.internal": "NXDOMAIN", "x.notes.svc.mcp.internal": "NXDOMAIN",
		"notes.svc.mcp.internal MX": "NOERROR", "a.node.svc.mcp.internal AAAA": "NOERROR", "node.svc.mcp.internal": "NOERROR", "v2.svc.mcp.internal": "NOERROR",
	} {
		lab.Contains(t, dig(args), "status: "+status, "flags: qr aa;", "ANSWER: 0, AUTHORITY: 1", "SOA")
	}
	for _, args := range []string{"+recurse b.example.net", "xsvc.mcp.internal", ". NS", `notes\.svc.mcp.internal`} {
		lab.Contains(t, dig(args), "status: REFUSED", "ANSWER: 0")
	}
	lab.Contains(t, c.Must("dns"), "notes.svc.mcp.internal", "a,b", a.IP+","+b.IP+","+b.IPv6)

	first.Kill()
	answers("notes.svc.mcp.internal", b.IP)
	c.Master.Restart()
	lab.Equal(t, "the first answer after a restart", dig("+short +time=10 notes.svc.mcp.internal"), b.IP)
	c.Run("stop", "notes")
	answers("notes.svc.mcp.internal")
	lab.Contains(t, dig("notes.svc.mcp.internal"), "status: NOERROR")
	c.Must("undeploy", "notes")
	lab.Contains(t, dig("notes.svc.mcp.internal"), "status: NXDOMAIN")
}

func TestContainersCallEachOtherByName(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		l := lab.New(t)
		a, b, home := l.Machine("a"), l.Machine("b"), l.BehindNAT("home")
		c := l.Cluster(l.Machine("hub"))
		edge := c.Join(a, lab.NodeOptions{Engine: a.Engine(engine), Edge: true})
		callee := c.Join(b, lab.NodeOptions{Engine: b.Engine(lab.Podman)})
		c.Join(home, lab.NodeOptions{Engine: home.Engine(engine), NoAddress: true})
		image, public := l.Push("app:v1", "one"), c.Browser(edge)
		for _, node := range []string{"a", "home"} { // they start before what they call exists
			c.Deploy(service("from-"+node, `node = "`+node+`"`, container("db", image), `env = ["VERSION=db", "LISTEN=:5432"]`, "health.tcp = 5432",
				container("web", image), `user = "1234"`, "read_only = true", `extra_hosts = ["node:host-gateway"]`, publicRoute(node+".example.com"))).OK()
		}
		c.Deploy(service("api", `node = "b"`, container("web", image), `env = ["VERSION=api"]`, internalRoute, "port = 8443")).OK()
		calls := func() {
			t.Helper()
			for _, node := range []string{"a", "home"} {
				fetch := "https://" + node + ".example.com/fetch?url="
				public.Await(fetch+"https://api.svc.mcp.internal:8443", "api")
				public.Await(fetch+"https://from-a.svc.mcp.internal/host", "from-a.svc.mcp.internal")
				lab.Equal(t, "a look-up in the engine's DNS", public.Must(fetch+"http://db:5432"), "db")
			}
			public.Await("https://home.example.com/fetch?url=https://from-home.svc.mcp.internal", "one")
		}
		calls()
		lab.Contains(t, c.Must("exec", "from-a/web", "sh", "-c", "cat $MCP_CA_FILE"), c.Must("ca"))
		c.Must("exec", "from-a/web", "sh", "-c", "busybox hostname -i && busybox wget -qO- http://localhost:$PORT && busybox grep -E '^[0-9.]+ node$' /etc/hosts")
		c.Browser(callee).Refused("https://api.svc.mcp.internal:8443") // the public is still kept out

		c.Master.Stop()
		edge.Restart()
		callee.Restart()
		calls()
	})
}

func TestDNSCheck(t *testing.T) {
	t.Parallel()
	l := lab.Local(t)
	resolver := l.Resolver()
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, "MCP_MASTER_DNS_CHECK=true", "MCP_MASTER_DNS_RESOLVERS="+resolver.Addr)
	f.Join(l.Machine("natted"), lab.NodeOptions{Role: subjects.RoleEdge, Env: []string{"MCP_AGENT_NODE_PUBLIC_IPS=192.0.2.7"}})
	definition := notes(t, "one")
	deploySays := func(parts ...string) { // a busy machine may be too slow for the deploy's patience
		t.Helper()
		lab.Await(t, func() error { return lab.Has(f.Deploy(definition).OK(), parts...) })
	}
	deploySays("dns: warning (notes.example.com has no address; create the record notes.example.com. 300 IN A 192.0.2.7)", "edge: ok")
	f.Run("dns", "check").Fails(1, "notes.example.com: has no address", "Records to create:\n  notes.example.com. 300 IN A 192.0.2.7")

	resolver.Set("notes.example.com. CNAME www.example.net.", "www.example.net. CNAME edges.example.net.", "edges.example.net. A 192.0.2.7", "edges.example.net. A "+f.edge.Machine.IP)
	deploySays("dns: ok")
	lab.Contains(t, f.Must("dns", "check"), "www.example.net,edges.example.net", "natted,svc")

	resolver.Set("notes.example.com. A 192.0.2.7", "notes.example.com. AAAA 2001:db8::99")
	f.Run("dns", "check").Fails(1, "leads to 2001:db8::99, which is no edge's")
	resolver.Set("notes.example.com. CNAME loop.example.com.", "loop.example.com. CNAME notes.example.com.")
	f.Run("dns", "check").Fails(1, "lead in a circle")
	resolver.Silent.Store(true)
	deploySays("dns: warning (public DNS has not answered yet")
}
