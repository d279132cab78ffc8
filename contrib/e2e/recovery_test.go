package e2e

import (
	"cmp"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func (f *fleet) awaitNewRun(t *testing.T, old string) {
	t.Helper()
	lab.Await(t, func() error {
		now, err := f.public.Fetch(notesURL + "/run")
		return cmp.Or(err, lab.Same("running anew", now != old, true))
	})
}

func TestNodeRepairsAndReports(t *testing.T) {
	var kernel sync.Mutex // its count of kills for memory is the same on all of a lab's machines
	onEachEngine(t, func(t *testing.T, engine string) {
		kernel.Lock()
		defer kernel.Unlock()
		f := containerFleet(t, engine)
		image, events := f.lab.Push("notes:v1", "one"), f.watch(t, "mcp.event.>")
		f.Deploy(service("notes", container("web", image), `memory = "64MiB"`, "health = { path = '/health', interval = '200ms' }", publicRoute("notes.example.com"))).OK()
		name := func() string { return f.engine.Containers("notes-web-*")[0] }
		repaired := func(event string, fault func()) {
			t.Helper()
			run := f.public.Must(notesURL + "/run")
			fault()
			events.await(event)
			f.awaitNewRun(t, run)
		}
		repaired("instance.exited", func() {
			f.engine.Must("kill", name())
			lab.Equal(t, "a request meanwhile", f.public.Must(notesURL), "one")
		})
		lab.Lacks(t, events.String(), "instance.oom")
		repaired("instance.unhealthy", func() { f.public.Must(notesURL + "/sick") })
		repaired("instance.oom", func() { f.public.Refused(notesURL + "/hoard") })
		repaired("instance.exited", func() { f.engine.Must("stop", name()) })
		events.await("instance.crashloop")
		f.Must("restart", "notes")

		// While the agent is stopped, the engine restarts one container, and another is removed.
		f.Deploy(service("wiki", container("web", image), `env = ["VERSION=wiki"]`, publicRoute("wiki.example.com"))).OK()
		f.worker.Stop()
		f.engine.Must("restart", name())
		f.engine.Must("rm", "--force", f.engine.Containers("wiki-web-*")[0])
		f.worker.Start()
		lab.Equal(t, "the replies", []string{f.public.Must(notesURL), f.public.Must("https://wiki.example.com")}, "[one wiki]")
		repaired("instance.started", func() { f.engine.Must("rm", "--force", name()) })
	})
}

func TestFailuresWithStableRunsBetweenThemAreFlapping(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	for failures := 1; !strings.Contains(f.worker.Log(), "instance.flapping"); failures++ {
		if failures > 6 { // four will do, unless the agent is starved
			t.Fatal("no flapping was reported")
		} else if failures > 1 {
			time.Sleep(22 * time.Second) // a run of 20 s is stable
		}
		run := f.public.Must(notesURL + "/run")
		f.public.Must(notesURL + "/exit?code=3")
		f.awaitNewRun(t, run)
		lab.Lacks(t, f.worker.Log(), "instance.crashloop")
	}
	lab.Await(t, func() error {
		return lab.Has(f.Must("events", "--kind", "instance.flapping"), "notes/web has failed and recovered 4 times within 15m")
	})
}

func TestRouteNeverLeadsToAPortThatAnotherHasTaken(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	f.Deploy(service("notes", container("web", f.lab.Push("notes:v1", "one")), publicRoute("notes.example.com"))).OK()
	port := f.public.Must(notesURL + "/env/PORT")
	f.worker.Stop()
	f.engine.Must("stop", f.engine.Containers("notes-*")[0])
	f.worker.Machine.Serve(f.worker.Machine.Listen("127.0.0.1:"+port), http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a stranger got a request") }))
	f.worker.Start()
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")
}

func TestEngineThatHangsOnlyDegradesItsNode(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman, quickAlerts)
	definition := service("notes", container("web", f.lab.Push("notes:v1", "one")), publicRoute("notes.example.com"))
	f.Deploy(definition).OK()
	runs, load := f.engine.Runs(), startLoad(t, f.Cluster, f.edge, 0)
	f.engine.Signal(sigstop)
	lab.Contains(t, f.AwaitNode("rift", subjects.NodeDegraded).Reason, "engine does not answer")
	f.Deploy(definition).Fails(1, "is degraded")
	f.awaitAlerts(t, "node-degraded rift")
	f.engine.Kill()
	f.engine.Start()
	f.AwaitNode("rift", subjects.NodeHealthy)
	load.finish()
	lab.Equal(t, "the runs", f.engine.Runs(), runs)
	f.engine.Must("kill", f.engine.Containers("notes-*")[0])
	f.public.Await(notesURL, "one")
}

func TestPowerCutWithNoMaster(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	rift := l.Machine("rift")
	f := newFleet(l, rift, lab.NodeOptions{Role: subjects.RoleMaster, Engine: rift.Engine(lab.Podman)})
	image := l.Push("app:v1", "one")
	f.Deploy(service("zcore", `tier = "core"`, container("db", image), `env = ["DELAY=1s"]`, internalRoute)).OK()
	with := func(version string) string {
		return service("notes", container("web", image), `volumes = ["data:/data"]`, `env = ["VERSION=`+version+`"]`, publicRoute("notes.example.com"))
	}
	f.Deploy(with("one")).OK()
	f.public.Must(notesURL + "/write?path=/data/f&text=kept")
	for _, d := range []*lab.Daemon{f.Master, &f.worker.Daemon, &f.edge.Daemon} {
		d.Machine.PowerCut()
		d.Machine.Boot()
	}
	f.engine.Start()
	f.worker.Start()
	f.edge.Start()
	f.public.Await(notesURL+"/file?path=/data/f", "kept")
	before, _, _ := strings.Cut(f.worker.Log(), "notes/web started")
	lab.Contains(t, before, "zcore/db is ready")

	f.Master.Start()
	f.AwaitPS("notes/web rift running", "zcore/db rift running")
	f.AwaitNode("svc", subjects.NodeHealthy)
	f.Deploy(with("two")).OK()
	lab.Equal(t, "the reply and the containers", []any{f.public.Must(notesURL), len(f.engine.Containers("*"))}, "[two 2]")
}

// shrink puts a daemon's directory on a small disk, and returns functions that fill and empty it.
func shrink(d *lab.Daemon) (fill, empty func()) {
	d.Stop()
	d.Machine.Must("sh", "-ec", `cp -a "$0" /run/copy; mount -t tmpfs -o size=128m tmpfs "$0"; cp -a /run/copy/. "$0"`, d.Dir)
	d.Start()
	return func() { d.Machine.Run("cp", "/dev/zero", d.Dir+"/filler") }, func() { d.Machine.Must("rm", d.Dir+"/filler") }
}

func TestFullDisksStopNothing(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	image := f.lab.Push("notes:v1", "")
	deploy := func(version string) lab.Result {
		return f.Deploy(service("notes", container("web", image), `env = ["VERSION=`+version+`"]`, publicRoute("notes.example.com")))
	}
	f.Master.Env = append(f.Master.Env, quickAlerts)
	fillMaster, emptyMaster := shrink(f.Master)
	fillAgent, emptyAgent := shrink(&f.worker.Daemon)
	f.AwaitNode("rift", subjects.NodeHealthy)
	deploy("one").OK()
	load := startLoad(t, f.Cluster, f.edge, 0)

	fillAgent()
	deploy("two").Fails(1, "rift cannot store the change", "no space left on device")
	f.worker.Await("disk.low", "agent.problem")
	f.Master.Await(`the disk of rift has 0 MiB free" event=alert.firing`)
	f.Run("doctor").Fails(1, "disks: FAILED (rift has 0 MiB free)")
	emptyAgent()
	f.AwaitNode("rift", subjects.NodeHealthy)

	fillMaster()
	deploy("three").Fails(1, "the master's disk is full")
	f.Master.Await("disk.low")
	lab.Contains(t, f.Must("ps"), "running")
	f.Run("doctor").Fails(1, "disks: FAILED (the master has ")
	emptyMaster()
	lab.Await(t, func() error { return deploy("four").Err() })
	load.finish()
	lab.Equal(t, "the versions", slices.Sorted(maps.Keys(load.versions)), "[four one]")
}

// The edge hangs on a pipe in place of a file, as it would on a disk that has stopped answering.
func TestAStuckDiskDoesNotSilenceANode(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	pipe := filepath.Join(f.edge.Dir, "certs", "wiki.example.com.pem")
	lab.Check(t, syscall.Mkfifo(pipe, 0o600))
	wiki := service("wiki", process(t, "web", "wiki"), publicRoute("wiki.example.com"))
	f.lab.Outside.StartCommand("deploy", f.Command("deploy", "-f", f.lab.Outside.Write("wiki.toml", wiki)))
	lab.Contains(t, f.AwaitNode("svc", subjects.NodeDegraded).Reason, "waiting for its disk")

	writer, err := os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	lab.Check(t, err)
	lab.Check(t, cmp.Or(os.Remove(pipe), writer.Close()))
	f.AwaitNode("svc", subjects.NodeHealthy)
	f.public.Await("https://wiki.example.com", "wiki")
	lab.Equal(t, "the nodes that were called down", f.events(t, "--kind", "node.down"), "[]")
}

func TestDamagedFilesCostOnlyThemselves(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	f.Deploy(service("wiki", process(t, "web", "wiki"), publicRoute("wiki.example.com"))).OK()
	run := f.public.Must(notesURL + "/run")
	f.Master.Stop()
	f.worker.Stop()
	lab.Check(t, os.Truncate(filepath.Join(f.worker.Dir, "services", "notes.json"), 40))
	lab.Check(t, os.Truncate(filepath.Join(f.worker.Dir, "names", "zone.json"), 1))
	f.worker.Start()
	f.worker.Await("notes.json is damaged", "agent.problem")
	f.public.Await("https://wiki.example.com", "wiki")

	keys := filepath.Join(f.Master.Dir, "keys.json")
	lab.Edit(t, keys, "{", "\x00")
	f.Master.Machine.Run("mcp-master", "server", "--config", f.Master.Config).Fails(1, "keys.json is damaged")
	lab.Edit(t, keys, "\x00", "{")
	f.Master.Start()
	f.public.Await(notesURL+"/run", run)
}

func TestWhatAPowerCutLeftHalfDoneIsClearedAway(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	f.Deploy(service("notes", container("web", f.lab.Push("notes:v1", "one")), publicRoute("notes.example.com"))).OK()
	f.worker.Stop()

	// Podman deletes a container's files first, and its own record of it last.
	id := f.engine.Must("inspect", "--format", "{{.Id}}", f.engine.Containers("notes-*")[0])
	f.engine.Must("stop", id)
	store := f.engine.Must("info", "--format", "{{.Store.GraphRoot}}/{{.Store.GraphDriverName}}-containers")
	f.engine.Kill()
	f.worker.Machine.Must("sh", "-c", `echo [] >"$1/containers.json" && rm -r "$1/$2"`, "sh", store, id)
	f.engine.Start()
	f.engine.Run("inspect", id).Fails(125, "container not known")

	certificates := f.worker.Files("certs")
	staged := filepath.Join(f.worker.Dir, "certs", "."+certificates[0]+"1461902700460012968")
	lab.Check(t, os.WriteFile(staged, []byte("half a key"), 0o600))

	f.worker.Start()
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")
	lab.Lacks(t, f.engine.Must("ps", "--all", "--no-trunc"), id)
	lab.Equal(t, "the certificates", f.worker.Files("certs"), certificates)
}
