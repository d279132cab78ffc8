package e2e

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// variant writes an agent that works like the one under test, and has another digest.
func variant(t *testing.T, path, mark string) string {
	program, err := os.ReadFile(lab.Bin(t, "mcp-agent"))
	lab.Check(t, cmp.Or(err, os.WriteFile(path+".new", append(program, mark...), 0o755), os.Rename(path+".new", path)))
	return fmt.Sprintf("%x", sha256.Sum256(append(program, mark...)))
}

func (f *fleet) awaitProgram(t *testing.T, digest string, nodes ...string) {
	t.Helper()
	lab.Await(t, func() (err error) {
		for _, a := range lab.JSON[[]subjects.Agent](f.Cluster, "agent", "status") {
			if slices.Contains(nodes, a.Node) {
				err = cmp.Or(err, lab.Same("the program of "+a.Node, a.Digest+a.Problem, digest), lab.Same("upgrading", a.Upgrading, false))
			}
		}
		return err
	})
}

func TestAgentsUpgradeUnderLoad(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	home := l.BehindNAT("rift")
	f := newFleet(l, home, lab.NodeOptions{Engine: home.Engine(lab.Podman), NoAddress: true})
	f.Deploy(service("notes", container("web", l.Push("app:v1", "one")), publicRoute("notes.example.com"))).OK()
	runs, path := f.engine.Runs(), filepath.Join(t.TempDir(), "mcp-agent")
	load, socket := startLoad(t, f.Cluster, f.edge, 300*time.Millisecond), openSocket(t, f.Browser(f.edge), "notes.example.com")
	keptAlive := f.Browser(f.edge)
	keptAlive.Transport.DisableKeepAlives, keptAlive.Transport.MaxIdleConnsPerHost = false, 3
	load.add(keptAlive, 0)
	for _, mark := range []string{"second", "third"} {
		digest := variant(t, path, mark)
		lab.Contains(t, f.Must("agent", "upgrade", "--binary", filepath.Dir(path)), "rift: ok", "svc: ok")
		f.awaitProgram(t, digest, "rift", "svc")
		socket.echoes()
		load.await()
	}
	lab.Check(t, socket.CloseNow()) // the first agents stay for as long as it does
	lab.Contains(t, f.Must("agent", "upgrade", "svc", "--binary", path), "svc: skipped")
	lab.Equal(t, "the containers' runs", f.engine.Runs(), runs)
	f.Deploy(service("notes", container("web", l.Push("app:v2", "two")), publicRoute("notes.example.com"))).OK()
	load.finish()
	lab.Equal(t, "the failures", f.events(t, "--severity", "warning"), "[]")
	lab.Equal(t, "the programs that are kept", len(f.edge.Files("bin")), 2)
	lab.Equal(t, "the first worker's exit code", f.worker.Wait(), 0)
}

// An edge that has handed over never gets another tunnel, so losing one says nothing of the worker.
func TestASessionOutlastsTheHandoverOfItsEdgeAndThenItsWorker(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.BehindNAT("rift"), lab.NodeOptions{NoAddress: true})
	f.Deploy(notes(t, "one")).OK()
	socket := openSocket(t, f.Browser(f.edge), "notes.example.com")
	for _, node := range []*lab.Node{f.edge, f.worker} {
		node.Signal(syscall.SIGUSR2)
		node.Await("handed over")
	}
	time.Sleep(31 * time.Second) // the sessions of a node that is lost get 30 s
	socket.echoes()
	lab.Check(t, socket.CloseNow())
	lab.Equal(t, "the old agents' exit codes", []int{f.edge.Wait(), f.worker.Wait()}, []int{0, 0})
}

func TestABadAgentIsRolledBack(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{Env: []string{"BAD_AGENT=late"}})
	f.Deploy(notes(t, "one")).OK()
	before, run := lab.JSON[[]subjects.Agent](f.Cluster, "agent", "status")[0].Digest, f.public.Must(notesURL+"/run")
	load := startLoad(t, f.Cluster, f.edge, 300*time.Millisecond)
	f.Run("agent", "upgrade", "--binary", f.Profile).Fails(2, "is not mcp-agent")
	f.Run("agent", "upgrade", "--binary", t.TempDir()).Fails(2, "rift needs an mcp-agent for linux/")
	f.Run("agent", "upgrade", "--binary", lab.Bin(t, "mcp")).Fails(1, "rift: FAILED", "it is not mcp-agent")
	f.Run("agent", "upgrade", "--binary", lab.Bin(t, "badagent")).Fails(1, "rift: it went back", "exit status 7) before it was healthy", "left alone")
	f.Run("agent", "upgrade", "svc", "--binary", lab.Bin(t, "badagent")).Fails(1, "svc: it went back", "before it was serving")
	load.finish()
	f.awaitProgram(t, before, "rift", "svc")
	lab.Equal(t, "the run", f.public.Must(notesURL+"/run"), run)
	lab.Equal(t, "what is kept", f.worker.Files("bin"), "[state.json]")
	lab.Await(t, func() error { return lab.Same("the events", len(f.events(t, "--kind", "agent.kept")), 2) })
	f.Deploy(notes(t, "two")).OK()
	f.worker.Stop()

	_, err := bus.Request(t.Context(), f.admin(t), subjects.Call[subjects.Empty, subjects.Empty]{Scope: subjects.ScopeNode, Verb: "from.the.future"}, "svc", subjects.Empty{})
	lab.Contains(t, fmt.Sprint(err), `the agent on svc is too old for the command "from.the.future"`, "mcp agent upgrade svc")
}

// TestTheLastProgramCounts also plays systemd, which goes by what the agent tells it and signals only the main process.
func TestTheLastProgramCounts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	m := l.Machine("vps")
	f := &fleet{lab: l, Cluster: l.Cluster(l.Machine("hub"))}
	node := f.Enrol(m, lab.NodeOptions{Edge: true, FindEngine: true, Flags: []string{"--allow-exec"}})
	m.ServeRegistry()
	installed, sent := filepath.Join(m.Dir, "mcp-agent"), filepath.Join(m.Dir, "sent")
	systemd, err := net.ListenPacket("unixgram", filepath.Join(m.Dir, "notify"))
	lab.Check(t, err)
	t.Cleanup(func() { systemd.Close() })
	told := func() string {
		text := make([]byte, 100)
		lab.Check(t, systemd.SetDeadline(time.Now().Add(lab.Patience)))
		n, _, err := systemd.ReadFrom(text)
		lab.Check(t, err)
		return string(text[:n])
	}
	pid := func() string { return m.Must("cat", filepath.Join(node.Dir, "pid")) }
	start := func() {
		m.Start("agent", "env", "NOTIFY_SOCKET="+systemd.LocalAddr().String(), installed, "server", "--config", node.Config)
		lab.Equal(t, "what systemd is told", told(), "READY=1")
		f.AwaitNode("vps", subjects.NodeHealthy)
	}
	first := variant(t, installed, "first")
	start()
	f.awaitProgram(t, first, "vps")
	f.Deploy(notes(t, "one")).OK()
	f.Deploy(service("wiki", container("web", l.Push("app:v1", "one")), publicRoute("wiki.example.com"))).OK()
	public := f.Browser(node)
	runs := func() string { return public.Must(notesURL+"/run") + public.Must("https://wiki.example.com/run") }
	before, second := runs(), variant(t, sent, "second")
	f.Must("agent", "upgrade", "--binary", sent)
	lab.Equal(t, "what systemd is told", told(), "MAINPID="+pid())

	m.Must("sh", "-c", "kill "+pid())
	m.Must("flock", filepath.Join(node.Dir, "lock"), "true")
	lab.Await(t, func() error {
		return lab.Same("running", m.Run("sh", "-c", "grep -q ') [^Z]' /proc/"+pid()+"/stat").Code == 0, false)
	})
	start()
	f.awaitProgram(t, second, "vps")
	lab.Equal(t, "the runs", runs(), before)

	load, third := startLoad(t, f.Cluster, node, 0), variant(t, installed, "third")
	m.Must("sh", "-c", "kill -USR2 "+pid())
	lab.Equal(t, "what systemd is told", told(), "MAINPID="+pid())
	f.awaitProgram(t, third, "vps")
	load.finish()
	lab.Equal(t, "the runs", runs(), before)
	lab.Equal(t, "what is kept", node.Files("bin"), "[state.json]")
}
