package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestTopAndMetrics(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		image := f.lab.Push("app:v1", "one")
		f.Deploy(service("notes", container("web", image), publicRoute("notes.example.com"))).OK()
		f.Deploy(service("spin", container("web", image), `entrypoint = ["sh", "-c", "while :; do :; done"]`, `memory = "64m"`, `cpus = 0.2`)).OK()
		lab.Await(t, func() error {
			rows := lab.JSON[[]subjects.InstanceUsage](f.Cluster, "top")
			plausible := len(rows) == 2 && rows[0].Memory > 100<<10 && rows[0].CPU < 0.05 && rows[1].CPU > 0.1 && rows[1].CPU < 0.3 && rows[1].MemoryLimit == 64<<20
			return lab.Same(fmt.Sprintf("%+v being plausible", rows), plausible, true)
		})

		fetch := func(d *lab.Daemon, path string) (string, error) {
			client := http.Client{Transport: &http.Transport{DialContext: d.Machine.Dial, DisableKeepAlives: true}}
			return lab.Body(client.Get("http://127.0.0.1:9100" + path))
		}
		await := func(d *lab.Daemon, path string, parts ...string) {
			t.Helper()
			lab.Await(t, func() error { text, err := fetch(d, path); return lab.Has(fmt.Sprint(text, err), parts...) })
		}
		for _, d := range []*lab.Daemon{f.Master, &f.worker.Daemon, &f.edge.Daemon} {
			await(d, "/metrics", "connection refused")
			d.Env = append(d.Env, "MCP_MASTER_METRICS_LISTEN=127.0.0.1:9100", "MCP_AGENT_METRICS_LISTEN=127.0.0.1:9100")
			d.Restart()
			await(d, "/healthz", "ok")
			await(d, "/debug/pprof/", "404")
		}
		f.public.Await(notesURL, "one")
		f.public.Refused(notesURL + "/file?path=/missing")
		await(f.Master, "/metrics", `mcp_node_healthy{node="rift"} 1`, `mcp_service_instances_running{service="notes"} 1`, "go_goroutines")
		await(&f.worker.Daemon, "/metrics", `mcp_instance_up{component="web",service="notes"} 1`, "mcp_agent_linked 1")
		await(&f.edge.Daemon, "/metrics", `mcp_request_errors_total{service="notes"} `, `mcp_request_duration_seconds_count{service="notes"} `, `mcp_certificate_expiry_timestamp_seconds{kind="public",name="notes.example.com"}`)
		f.engine.Kill()
		await(&f.worker.Daemon, "/healthz", "503")
		f.Run("doctor", "--json").Fails(1, "rift is degraded", "restart podman or Docker on rift")
	})
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	resolver := l.Resolver()
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, quickProbe, "MCP_MASTER_DNS_RESOLVERS="+resolver.Addr)
	f.Deploy(notes(t, "one")).OK()
	f.Run("doctor").Fails(1, "dns: FAILED", "fix: create notes.example.com", f.edge.Machine.IP, "urls: skipped")
	resolver.Set("notes.example.com. A " + f.edge.Machine.IP)
	out := f.Must("doctor")
	lab.Contains(t, out, "store: ok", "urls: ok (reached from this machine: 1)")
	lab.Lacks(t, out, "warning", "fix:")

	f.edge.Machine.Firewall("chain in { type filter hook input priority 0; tcp dport 443 reject; }")
	f.Run("doctor").Fails(1, "routes: ok", "urls: FAILED", "fix: open that port")
	f.worker.Kill()
	f.AwaitNode("rift", subjects.NodeUnhealthy)
	f.Run("doctor").Fails(1, "nodes: FAILED (rift is unhealthy", "services: FAILED (notes is unreachable; web on rift: its node does not answer)", "routes: FAILED")
	f.Master.Stop()
	f.Run("doctor").Fails(1, "bus: FAILED", "fix: see that mcp-master runs")
}
