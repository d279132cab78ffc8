package e2e

import (
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestRedeployStaysWhereItIs(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	c := l.Cluster(l.Machine("hub"))
	a := c.Join(l.Machine("a"), lab.NodeOptions{})
	plain := func(name, version string, top ...string) string {
		return service(name, append(top, process(t, "web", version), internalRoute)...)
	}
	c.Deploy(plain("first", "1")).OK()
	c.Deploy(plain("second", "1")).OK()
	c.Deploy(service("data", process(t, "web", "1"), `volumes = ["store:store"]`, internalRoute)).OK()
	c.Browser(a).Must("https://data.svc.mcp.internal/write?path=store/f&text=kept")
	b := c.Join(l.Machine("b"), lab.NodeOptions{})

	lab.Contains(t, c.Deploy(plain("first", "2")).OK(), "placed on a (revision 2)")
	lab.Contains(t, c.Deploy(plain("third", "1")).OK(), "placed on b")
	lab.Contains(t, c.Deploy(plain("second", "1", `node = "b"`)).OK(), "placed on b")
	lab.Equal(t, "what a runs", a.Files("processes"), []string{"data", "first"})
	lab.Equal(t, "what b runs", b.Files("processes"), []string{"second", "third"})

	// Its data keeps a service on its node, also once it is undeployed.
	lab.Contains(t, c.Must("undeploy", "data"), "its volumes stay on a")
	c.Deploy(service("data", `node = "b"`, process(t, "web", "1"), `volumes = ["store:store"]`)).Fails(1, "its data is on a")
	c.Must("undeploy", "second")
	c.Must("undeploy", "third")
	lab.Contains(t, c.Deploy(service("data", process(t, "web", "2"), `volumes = ["store:store"]`, internalRoute)).OK(), "placed on a")
	lab.Equal(t, "the data", c.Browser(a).Must("https://data.svc.mcp.internal/file?path=store/f"), "kept")
}

func TestRefusedNamesStartNothing(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()

	for hostname, reason := range map[string]string{
		"evilexample.com":        "not in an allowed domain",
		"example.com.evil.test":  "not in an allowed domain",
		"NOTES.example.com":      "belongs to the service notes",
		"other.svc.mcp.internal": "internal zone",
	} {
		f.Deploy(service("other", process(t, "web", "two"), publicRoute(hostname))).Fails(1, reason)
	}
	f.Deploy(service("other", process(t, "web", "two"), internalRoute, `hostname = "notes.svc.mcp.internal"`)).Fails(1, "belongs to the service notes")

	lab.Equal(t, "the worker's entries", f.worker.Files("services"), []string{"notes.json"})
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")
	f.Run("undeploy", "other").Fails(1, "there is no service other")
}

func TestSilentNodeIsProbedAndReported(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t, "MCP_MASTER_TIMEOUTS_HEALTH_CHECK=1s")
	node := f.AwaitNode("rift", subjects.NodeHealthy)
	if node.Usage.MemoryTotal == 0 || node.Usage.DiskTotal == 0 || node.Arch == "" || node.Version == "" {
		t.Errorf("the node's report is incomplete: %+v", node)
	}
	watcher := f.watch(t, "mcp.>")

	f.worker.Signal(sigstop)
	f.AwaitNode("rift", subjects.NodeUnhealthy)
	watcher.await("mcp.node.rift.health.check", "mcp.event.master.node.down")
	f.Deploy(notes(t, "one")).Fails(1, "no node can take it", "1 is unhealthy")

	f.worker.Signal(sigcont)
	f.AwaitNode("rift", subjects.NodeHealthy)
	f.Deploy(notes(t, "one")).OK()
}
