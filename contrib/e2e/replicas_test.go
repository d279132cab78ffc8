package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func runsSeen(b *lab.Browser) int {
	runs := map[string]bool{}
	for range 12 {
		runs[b.Must(notesURL+"/run")] = true
	}
	return len(runs)
}

func awaitRuns(t *testing.T, b *lab.Browser, n int) {
	t.Helper()
	lab.Await(t, func() error { return lab.Same("the replicas that answer", runsSeen(b), n) })
}

func TestEdgesBalanceOverReadyReplicas(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	b := f.Join(f.lab.Machine("b"), lab.NodeOptions{Edge: true})
	f.Join(f.lab.Machine("c"), lab.NodeOptions{NoAddress: true})
	with := func(replicas int) string {
		return service("notes", fmt.Sprint("replicas = ", replicas), process(t, "web", "one"), `restart = "no"`, publicRoute("notes.example.com"))
	}
	f.Deploy(with(4)).Fails(1, "4 replicas need 4 nodes and only 3 can take it")
	f.Deploy(with(3)).OK()
	awaitRuns(t, f.public, 3)
	awaitRuns(t, f.Browser(b), 3)
	lab.Contains(t, f.Must("logs", "notes"), "web@b | starting", "web@c | starting", "web@rift | starting")

	late := f.Browser(f.Join(f.lab.Machine("late"), lab.NodeOptions{Role: subjects.RoleEdge}))
	late.Await(notesURL, "one")
	awaitRuns(t, late, 3)

	// A request that may have reached the app is repeated only if it is safe.
	_, err := lab.Body(f.public.Post(notesURL+"/drop", "text/plain", strings.NewReader("once")))
	lab.Contains(t, fmt.Sprint(err), "502 Bad Gateway")
	f.public.Refused(notesURL + "/drop")
	lab.Await(t, func() error {
		log := f.Must("logs", "notes")
		reached := map[string]bool{}
		for _, line := range regexp.MustCompile(`(?m)^.*dropped a GET`).FindAllString(log, -1) {
			reached[line] = true
		}
		return lab.Same("the POSTs, and the replicas that got the GET", []int{strings.Count(log, "dropped a POST"), len(reached)}, []int{1, 2})
	})

	// Scaling down, and an agent's end, cost nothing.
	load := startLoad(t, f.Cluster, f.edge, 0)
	f.Deploy(with(2)).OK()
	f.Deploy(with(3)).OK()
	load.finish()
	b.Kill()
	for range 20 {
		lab.Check(t, load.post(f.public, 100, 0))
	}
	lab.Equal(t, "the replicas that answer", runsSeen(f.public), 2)
	lab.Contains(t, f.Must("edge", "status", "-n", "svc"), "degraded", "c: tunnel", "rift: direct")

	// Nor does an instance that has ended, whether or not its agent has noticed.
	f.public.Must(notesURL + "/exit?code=1")
	awaitRuns(t, f.public, 1)
	for range 20 {
		lab.Check(t, load.post(f.public, 100<<10, 0))
	}
}

func TestSilentReplicaIsDropped(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	vps, a := l.Machine("vps"), l.Machine("a")
	c := l.Cluster(vps)
	public := c.Browser(c.Join(vps, lab.NodeOptions{Role: subjects.RoleEdge}))
	c.Join(a, lab.NodeOptions{})
	c.Join(l.Machine("b"), lab.NodeOptions{})
	c.Deploy(service("notes", "replicas = 2", process(t, "web", "one"), publicRoute("notes.example.com"))).OK()
	awaitRuns(t, public, 2)
	a.Sever()
	lab.Equal(t, "the replicas that answer", runsSeen(public), 1)
	a.Heal()
	awaitRuns(t, public, 2)
}
