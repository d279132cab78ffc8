package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestRedeploysDropNoRequest(t *testing.T) {
	t.Parallel()
	const redeploys = 20
	for name, c := range map[string]struct {
		workers        int
		nat            bool
		top, component string
	}{
		"start first": {workers: 1},
		"stop first":  {workers: 1, top: `env = ["JOURNAL=/data/journal"]`, component: `volumes = ["data:/data"]`},
		"replicas":    {workers: 3, top: "replicas = 3"},
		"behind NAT":  {workers: 1, nat: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			vps, machine := l.Machine("vps"), l.Machine
			cluster := l.Cluster(vps)
			edge := cluster.Join(vps, lab.NodeOptions{Role: subjects.RoleEdge})
			if c.nat {
				machine = l.BehindNAT
			}
			for i := range c.workers {
				m := machine(fmt.Sprint("w", i))
				cluster.Join(m, lab.NodeOptions{Engine: m.Engine(lab.Podman), NoAddress: c.nat})
			}
			image := l.Push("notes:v1", "")
			deploy := func(env, more string) lab.Result {
				return cluster.Deploy(service("notes", c.top, container("web", image), c.component, "env = ["+env+"]", more, publicRoute("notes.example.com")))
			}
			deploy(`"VERSION=0"`, "").OK()

			load := startLoad(t, cluster, edge, 100*time.Millisecond)
			for i := 1; i <= redeploys; i++ {
				deploy(fmt.Sprintf(`"VERSION=%d"`, i), "").OK()
				lab.Equal(t, "the version", cluster.Browser(edge).Must(notesURL), i)
			}
			// One that exits, and one that answers but fails its check.
			deploy(`"VERSION=broken", "EXIT=3"`, "").Fails(1, "exited with code 3", "revision 21 is serving", "web | giving up")
			deploy(`"VERSION=broken"`, "health = { path = '/file', start_timeout = '1s' }").Fails(1, "not ready after 1s", "revision 21 is serving")
			load.finish()
			lab.Equal(t, "the replies of a broken revision", load.versions["broken"], 0)
			if c.component != "" {
				lab.Equal(t, "the POSTs that reached the app", len(cluster.Must("pull", "notes", "journal", "-")), load.posts)
			}
		})
	}
}

func TestSlowRequestsSurviveALateEdge(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	hub := l.Machine("hub")
	c, relay := l.Cluster(hub), newMute(hub, 7000)
	relay.target.Store(new(hub.Addr(9556)))
	edge := c.Join(l.Machine("svc"), lab.NodeOptions{Role: subjects.RoleEdge, Env: []string{"MCP_AGENT_MASTER_ADDRESS=" + relay.address}})
	c.Join(l.Machine("a"), lab.NodeOptions{})
	c.Join(l.Machine("b"), lab.NodeOptions{})
	deploy := func(node, version string) {
		c.Deploy(service("notes", `node = "`+node+`"`, process(t, "web", version), publicRoute("notes.example.com"))).OK()
	}
	deploy("a", "one")
	relay.delay.Store(int64(time.Second))

	load := startLoad(t, c, edge, 2*time.Second)
	deploy("a", "two")
	deploy("b", "three") // the edge must learn of b before a stops
	load.finish()
	lab.Equal(t, "the versions", slices.Sorted(maps.Keys(load.versions)), "[one three two]")
}

func TestImageComesBeforeTheStop(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	with := func(image string) string {
		return service("notes", container("web", image), `volumes = ["data:/data"]`, publicRoute("notes.example.com"))
	}
	f.Deploy(with(f.lab.Push("notes:v1", "one"))).OK()
	run, second := f.public.Must(notesURL+"/run"), f.lab.Push("notes:v2", "two")

	f.Deploy(with(lab.RegistryAddr+"/notes:typo")).Fails(1, "image: FAILED", "revision 1 is serving")
	pulling, proceed := make(chan struct{}, 100), make(chan struct{})
	f.lab.BeforePull(func(r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			pulling <- struct{}{}
			<-proceed
		}
	})
	deploy := f.Command("deploy", "-f", f.lab.Outside.Write("v2.toml", with(second)))
	cli := f.lab.Outside.StartCommand("deploy", deploy)
	<-pulling
	lab.Equal(t, "the run during the pull", f.public.Must(notesURL+"/run"), run)

	// Ctrl-C leaves the deploy to finish, and a second one waits its turn.
	cli.Signal(syscall.SIGINT)
	lab.Equal(t, "the exit code", cli.Wait(), 1)
	lab.Contains(t, cli.Log(), "goes on without you")
	next := f.lab.Outside.StartCommand("deploy", f.Command("deploy", "-f", f.lab.Outside.Write("v3.toml", "comment = 'third'\n"+with(second))))
	next.Await("waiting for another change")
	close(proceed)
	lab.Equal(t, "the exit code", next.Wait(), 0)
	lab.Contains(t, next.Log(), "revision 3")
	lab.Equal(t, "the reply", f.public.Must(notesURL), "two")

	// An old image does not come back by itself onto data that a new one has had.
	migrating := f.lab.Push("notes:v3", "three", func(c *v1.Config) { c.Env = append(c.Env, "EXIT=1") })
	f.Deploy(with(migrating)).Fails(1, "revision 4 stays in place")
	lab.Lacks(t, f.engine.Must("ps", "--format", "{{.Image}}"), "notes:v2")
	lab.Contains(t, f.Must("rollback", "notes"), "to revision 3; its volumes stay")
	f.Deploy("update.on_failure = 'rollback'\n"+with(migrating)).Fails(1, "revision 5 is serving")
	lab.Equal(t, "the reply", f.public.Must(notesURL), "two")
}

func TestTagsAreResolvedOnDeployAndPinnedAfter(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		image := f.lab.Push("notes:latest", "one")
		with := func(top string) string {
			return service("notes", top, container("web", image), publicRoute("notes.example.com"))
		}
		f.Deploy(with("")).OK()
		runs := f.engine.Runs()
		lab.Contains(t, f.Deploy(with("")).OK(), "revision 1")

		f.lab.Push("notes:latest", "two")
		lab.Contains(t, f.Deploy(with(""), "--keep-images").OK(), "revision 1")
		lab.Equal(t, "the runs", f.engine.Runs(), runs)
		f.Must("restart", "notes")
		lab.Equal(t, "the reply after a restart", f.public.Must(notesURL), "one")

		lab.Contains(t, f.Deploy(with("")).OK(), "notes:latest changed from sha256:", "revision 2")
		lab.Equal(t, "the reply", f.public.Must(notesURL), "two")
		f.engine.Must("image", "prune", "--all", "--force") // the old one must come from the registry, by digest
		f.Must("rollback", "notes")
		lab.Equal(t, "the reply after a rollback", f.public.Must(notesURL), "one")

		m := f.lab.Machine("second")
		f.Join(m, lab.NodeOptions{Engine: m.Engine(lab.Podman)})
		lab.Contains(t, f.Deploy(with("replicas = 2"), "--keep-images").OK(), "placed on rift, second")
		lab.Equal(t, "the new replica", f.Must("logs", "notes", "--node", "second"), "starting one")
	})
}
