package e2e

import (
	"cmp"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

const quickProbe = "MCP_MASTER_TIMEOUTS_HEALTH_CHECK=1s"

func (f *fleet) awaitStatus(t *testing.T, parts ...string) {
	t.Helper()
	lab.Await(t, func() error { return lab.Has(f.Run("status").Stdout, parts...) })
}

func (f *fleet) awaitCalm(t *testing.T) {
	t.Helper()
	lab.Await(t, func() error {
		status := f.Run("status")
		return cmp.Or(status.Err(), lab.Same("needing attention in\n"+status.Stdout, regexp.MustCompile("attention|unknown|unhealthy|pending").MatchString(status.Stdout), false))
	})
}

func TestServicesLeaveALostNode(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	image := f.lab.Push("app:v1", "one")
	f.Deploy(service("notes", container("web", image), publicRoute("notes.example.com"))).OK()
	f.Deploy(service("data", container("web", image), `volumes = ["data:/data"]`)).OK()
	f.Deploy(service("pinned", `node = "rift"`, container("web", image))).OK()
	m := f.lab.Machine("spare")
	spare := m.Engine(lab.Podman)
	spare.Must("pull", image)
	f.Join(m, lab.NodeOptions{Engine: spare})

	f.worker.Restart()
	f.AwaitNode("rift", subjects.NodeHealthy)
	f.worker.Machine.Sever()
	lost := time.Now()
	f.public.Timeout = 250 * time.Millisecond
	f.public.Await(notesURL, "one")
	t.Logf("serving again %v after the loss", time.Since(lost).Round(100*time.Millisecond))
	f.awaitStatus(t, "data is on rift, which is unreachable: its data is there", "or set up a new rift, and run: mcp restore data",
		"pinned is on rift, which is unreachable: it is pinned there", "rift has yet to remove notes")
	lab.Contains(t, f.Must("dns"), "notes.svc.mcp.internal  ", " spare ")
	lab.Equal(t, "the moves", strings.Count(f.Master.Log(), "move of notes started"), 1)

	f.worker.Machine.Heal()
	f.awaitCalm(t)
	lab.Equal(t, "the instances", f.PS(), []string{"data/web rift running", "notes/web spare running", "pinned/web rift running"})
	lab.Equal(t, "the containers", []int{len(f.engine.Containers("*")), len(spare.Containers("*"))}, "[2 1]")
}

func TestMasterMovesNothingOnADoubt(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, quickProbe)
	f.Deploy(notes(t, "one")).OK()
	spare := f.Join(l.Machine("spare"), lab.NodeOptions{})
	cutFromMaster := func(nodes ...*lab.Node) {
		rules := ""
		for _, n := range nodes {
			rules += "ip saddr " + n.Machine.IP + " drop; "
		}
		f.Master.Machine.Firewall("chain in { type filter hook input priority 0; " + rules + "}")
	}
	load := startLoad(t, f.Cluster, f.edge, 0)
	cutFromMaster(f.worker)
	f.awaitStatus(t, "the edge svc still reaches it")
	cutFromMaster()
	f.awaitCalm(t)
	cutFromMaster(f.worker, f.edge)
	f.awaitStatus(t, "2 of 3 nodes were lost at once")
	cutFromMaster()
	f.awaitCalm(t)
	load.finish()

	f.worker.Stop()
	f.awaitStatus(t, "it has until")
	f.Master.Restart()
	f.awaitStatus(t, "the master has only just started; to move its services now, run: mcp node drain rift")
	lab.Equal(t, "what the spare runs", spare.Files("processes"), "[]")
	f.Must("node", "drain", "rift")
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")
}

func TestDrainDropsNoRequest(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(service("data", process(t, "web", "one"), `volumes = ["data:data"]`, internalRoute)).OK()
	f.Deploy(notes(t, "one")).OK()
	f.Run("node", "drain", "rift").Fails(1, "notes: FAILED", "no node can take it")
	lab.Contains(t, f.Must("node", "list"), "healthy,cordoned")
	f.Deploy(service("wiki", process(t, "web", "one"), internalRoute)).Fails(1, "1 is cordoned")
	f.Deploy(notes(t, "two")).OK()

	f.Join(f.lab.Machine("spare"), lab.NodeOptions{})
	load := startLoad(t, f.Cluster, f.edge, 200*time.Millisecond)
	lab.Contains(t, f.Must("node", "drain", "rift"), "notes: ok (now on spare)", "data: warning (it stays: its data is there")
	load.finish()
	lab.Equal(t, "what is left", f.worker.Files("processes"), "[data]")

	f.Must("node", "uncordon", "rift")
	f.Must("node", "cordon", "spare")
	f.Run("node", "cordon", "nope").Fails(1, "there is no node")
	f.Must("node", "remove", "spare", "--force")
	lab.Equal(t, "the instances", f.PS(), []string{"data/web rift running", "notes/web rift running"})
}
