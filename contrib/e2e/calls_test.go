package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// portRoute is a tcp or udp route to the same port of a container.
func portRoute(mode string, port int, more ...string) string {
	return fmt.Sprintf("[[components.routes]]\nmode = %q\nport = %d\ncontainer_port = %[2]d\n%s", mode, port, strings.Join(more, "\n"))
}

const debianImage = "localhost/debian:v1"

// postgres is a server that takes anyone who reaches it, with no TLS of its own.
func postgres(name string) string {
	const script = `PATH=$(echo /usr/lib/postgresql/*/bin):$PATH PGDATA=/data/pg; export PGDATA; chown postgres /data
		[ -e $PGDATA ] || { setpriv --reuid postgres initdb --no-sync --auth trust && echo "host all all all trust" >>$PGDATA/pg_hba.conf; }
		exec setpriv --reuid postgres postgres -c listen_addresses="*" -c unix_socket_directories= -c cluster_name=`
	return service(name, `node = "cabin"`, container("db", debianImage), "cmd = ['sh', '-ec', '''"+script+name+"''']",
		`volumes = ["data:/data"]`, `stop_signal = "SIGINT"`, portRoute("tcp", 5432, `from = ["app"]`))
}

// inContainer runs a command through the engine, which needs no master.
func inContainer(e *lab.Engine, service string, args ...string) lab.Result {
	return e.Run(append([]string{"exec", e.Containers(service + "-*")[0]}, args...)...)
}

func TestTwoDatabasesOnOnePortBehindAnotherNAT(t *testing.T) {
	t.Parallel()
	lab.Need(t, "tcpdump")
	l := lab.New(t)
	home, cabin := l.BehindNAT("home"), l.BehindNAT("cabin")
	atHome, atCabin := home.Engine(lab.Podman), cabin.Engine(lab.Podman)
	for _, engine := range []*lab.Engine{atHome, atCabin} {
		engine.Must("import", lab.Unpacked(t, "debian")+"/root.tar", debianImage)
	}
	f := newFleet(l, home, lab.NodeOptions{Engine: atHome, NoAddress: true})
	far := f.Join(cabin, lab.NodeOptions{Engine: atCabin, NoAddress: true})
	for _, name := range []string{"app", "third"} {
		f.Deploy(service(name, `node = "home"`, container("web", debianImage), `cmd = ["sleep", "1d"]`, `stop_signal = "SIGKILL"`)).OK()
	}
	for _, name := range []string{"orders", "users"} {
		lab.Contains(t, f.Deploy(postgres(name)).OK(), "tcp://"+name+".svc.mcp.internal:5432")
	}
	psql := func(from, to, sql string) lab.Result {
		return inContainer(atHome, from, "psql", "-At", "postgres://postgres@"+to+".svc.mcp.internal:5432/?sslmode=disable", "-c", sql)
	}
	lab.Await(t, func() error { return psql("app", "users", "CREATE TABLE kept AS SELECT 'a row' AS x").Err() })

	f.Master.Stop()
	f.worker.Restart()
	far.Restart()
	capture := filepath.Join(f.edge.Machine.Dir, "capture")
	tcpdump := f.edge.Machine.Start("tcpdump", "tcpdump", "-i", "eth0", "-Z", "root", "--immediate-mode", "-U", "-B", "16384", "-w", capture)
	tcpdump.Await("listening on")
	for _, name := range []string{"orders", "users"} {
		lab.Equal(t, "the server", psql("app", name, "SHOW cluster_name").OK(), name)
		psql("third", name, "SELECT 1").Fails(2, "closed the connection")
	}
	const secret, size = "in plain text ", 100_000
	lab.Equal(t, "the reply's size", len(psql("app", "orders", fmt.Sprintf("SELECT repeat('%s', %d)||'.'", secret, size)).OK()), size*len(secret)+1)
	_, err := l.Outside.ListenUDP(":0").WriteToUDPAddrPort([]byte("the end"), netip.MustParseAddrPort(f.edge.Machine.Addr(9)))
	lab.Check(t, err)
	var captured []byte
	lab.Await(t, func() error {
		captured, _ = os.ReadFile(capture)
		return lab.Same("seeing what was sent in plain text", strings.Contains(string(captured), "the end"), true)
	})
	tcpdump.Signal(syscall.SIGINT)
	lab.Equal(t, "the reply passing through the edge", len(captured) > size*len(secret), true)
	for _, text := range []string{secret, "cluster_name", "postgres", "orders"} {
		lab.Equal(t, "finding "+text+" on the edge", strings.Contains(string(captured), text), false)
	}

	f.Master.Start()
	f.AwaitNode("home", subjects.NodeHealthy)
	f.AwaitNode("cabin", subjects.NodeHealthy)
	lab.Await(t, func() error {
		return lab.Has(f.Must("events", "--kind", subjects.EventCallRefused), "third is not in the from of orders.svc.mcp.internal:5432")
	})
	f.Must("migrate", "users", "--to", "home")
	lab.Equal(t, "the next query", psql("app", "users", "SELECT x FROM kept").OK(), "a row")
	psql("third", "users", "SELECT 1").Fails(2, "closed the connection")
	lab.Equal(t, "the server that stayed", psql("app", "orders", "SHOW cluster_name").OK(), "orders")
}

// callingFleet has the node near, with the engine, and far. Both have addresses, and there is no edge.
type callingFleet struct {
	*lab.Cluster
	near, far *lab.Node
	engine    *lab.Engine
	image     string
}

func newCallingFleet(t *testing.T, engine string) *callingFleet {
	l := lab.New(t)
	near, far := l.Machine("near"), l.Machine("far")
	f := &callingFleet{Cluster: l.Cluster(l.Machine("hub")), engine: near.Engine(engine), image: l.Push("app:v1", "one")}
	f.near = f.Join(near, lab.NodeOptions{Engine: f.engine})
	f.far = f.Join(far, lab.NodeOptions{Engine: far.Engine(lab.Podman)})
	return f
}

// server answers HTTP with its version, on port 5432.
func (f *callingFleet) server(name, node, version string, routes ...string) string {
	return service(name, append([]string{`node = "` + node + `"`, container("web", f.image),
		`env = ["LISTEN=:5432", "DELAY=1s", "VERSION=` + version + `"]`}, routes...)...)
}

func (f *callingFleet) get(from, url string) lab.Result {
	return inContainer(f.engine, from, "busybox", "wget", "-qO-", "http://localhost:5432/fetch?url="+url)
}

func (f *callingFleet) call(from, to string) lab.Result {
	return f.get(from, "http://"+to+".svc.mcp.internal:5432")
}

func (f *callingFleet) awaitCall(t *testing.T, from, to, want string) {
	t.Helper()
	lab.Await(t, func() error { return lab.Same("the answer of "+to, f.call(from, to).Stdout, want) })
}

func TestEachNameLeadsToItsOwnService(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := newCallingFleet(t, engine)
		f.Deploy(f.server("app", "near", "app", "health.tcp = 5432")).OK()
		lab.Equal(t, "the helpers while nothing needs one", f.engine.Containers("mcp-*"), "[]")
		for _, s := range [][2]string{{"first", "near"}, {"second", "near"}, {"third", "far"}} {
			f.Deploy(f.server(s[0], s[1], s[0], portRoute("tcp", 5432))).OK()
		}
		for _, name := range []string{"first", "second", "third"} {
			f.awaitCall(t, "app", name, name)
		}
		lab.Equal(t, "the node's own port", f.near.Machine.Must("busybox", "wget", "-qO-", "http://"+f.near.Machine.Addr(5432)), "first")

		// Calls wait through a redeploy that stops the old instance first, and through a move.
		const loop = `until [ -e /stop ]; do for s in second third; do
			busybox wget -qO- http://$s.svc.mcp.internal:5432/fetch?url=http://localhost:5432 || echo -n FAILED; echo; done; busybox sleep 0.1; done`
		calls := f.near.Machine.StartCommand("calls", exec.Command(f.engine.Client(), "exec", f.engine.Containers("app-*")[0], "sh", "-c", loop))
		calls.Await("third")
		for _, s := range [][2]string{{"second", "near"}, {"third", "far"}} {
			f.Deploy(f.server(s[0], s[1], s[0]+"-v2", `volumes = ["data:/data"]`, portRoute("tcp", 5432))).OK()
			calls.Await(s[0] + "-v2")
		}
		f.Must("migrate", "third", "--to", "near")
		f.Must("migrate", "second", "--to", "far")
		inContainer(f.engine, "app", "sh", "-c", ">/stop").OK()
		calls.Wait()
		lab.Lacks(t, calls.Log(), "FAILED")

		f.engine.Must("kill", f.engine.Containers("mcp-calls-*")[0])
		f.awaitCall(t, "app", "second", "second-v2")
		f.near.Kill()
		f.near.Start()
		f.awaitCall(t, "app", "third", "third-v2")
		f.AwaitNode("near", subjects.NodeHealthy)

		for _, name := range []string{"first", "second", "third"} {
			f.Must("undeploy", name)
		}
		lab.Await(t, func() error { return lab.Same("the helpers", f.engine.Containers("mcp-*"), "[]") })
		f.Must("undeploy", "app")
		lab.Lacks(t, f.engine.Must("network", "ls")+f.engine.Must("images"), "mcp-")
	})
}

func TestFromSaysWhoMayCall(t *testing.T) {
	onEachEngine(t, fromSaysWhoMayCall)
}

func fromSaysWhoMayCall(t *testing.T, engine string) {
	f := newCallingFleet(t, engine)
	for _, name := range []string{"app", "third"} {
		f.Deploy(f.server(name, "near", name, "health.tcp = 5432")).OK()
	}
	api := func(name, node, from string) string {
		return f.server(name, node, name, internalRoute, "container_port = 5432", "from = "+from, portRoute("tcp", 5432, "from = "+from))
	}
	for name, node := range map[string]*lab.Node{"here": f.near, "there": f.far} {
		f.Deploy(api(name, node.Name, `["app"]`)).OK()
		url := "https://" + name + ".svc.mcp.internal"
		f.awaitCall(t, "app", name, name)
		lab.Equal(t, "the answer over HTTPS", f.get("app", url).OK(), name)
		f.call("third", name).Fails(1, "500")
		lab.Contains(t, f.get("third", url).Stdout+node.Log(), "third is not in the from of "+name)

		// Neither the node's own programs nor its LAN are a service.
		lan := f.Browser(node)
		lan.From = node.Machine
		_, err := lan.Fetch(url)
		lab.Contains(t, fmt.Sprint(err), "403")
		node.Machine.Run("busybox", "wget", "-qO-", "http://"+node.Machine.Addr(5432)).Fails(1, "refused")

		f.Deploy(api(name, node.Name, `["*"]`)).OK()
		f.awaitCall(t, "third", name, name)
	}
	lab.Contains(t, f.Must("route", "list"), "from")

	// A migration may call before its service has ever been ready.
	f.Deploy(api("there", "far", `["new"]`)).OK()
	f.Deploy(service("new", `node = "near"`, container("migrate", f.image), "once = true",
		`entrypoint = ["busybox", "wget", "-qO-", "there.svc.mcp.internal:5432"]`, container("web", f.image))).OK()

	// There is no way round, by the address that a name has in another service's network or by the container's own.
	f.Deploy(api("here", "near", `["app"]`)).OK()
	borrowed := strings.Fields(inContainer(f.engine, "app", "busybox", "grep", "here.svc", "/etc/hosts").OK())[0]
	lab.Equal(t, "its owner's call", f.get("app", "http://"+borrowed+":5432").OK(), "here")
	f.near.Machine.Run("busybox", "wget", "-qO-", "http://"+borrowed+":5432").Fails(1)
	own := inContainer(f.engine, "here", "busybox", "hostname", "-i").OK()
	lab.Equal(t, "the node's call to the container", f.near.Machine.Must("busybox", "wget", "-qO-", "http://"+own+":5432"), "here")
	for _, ip := range []string{borrowed, own} {
		stolen := inContainer(f.engine, "third", "sh", "-c", "busybox timeout 2 busybox wget -qO- http://"+ip+":5432; echo ended")
		lab.Equal(t, "another service's call to "+ip, stolen.OK(), "ended")
	}
}

func TestCallsInAFleetThatIsBeingUpgraded(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	c, image := l.Cluster(l.Machine("hub")), l.Push("app:v1", "one")
	engines := map[string]*lab.Engine{}
	for name, version := range map[string]lab.Version{"old": lab.Released, "new": lab.Current} {
		m := l.Machine(name)
		engines[name] = m.Engine(lab.Podman)
		c.Join(m, lab.NodeOptions{Engine: engines[name], Version: version})
	}
	db := func(name, node string, port int, more ...string) string {
		return service(name, `node = "`+node+`"`, container("web", image), fmt.Sprintf(`env = ["LISTEN=:%d", "VERSION=%s"]`, port, name), portRoute("tcp", port, more...))
	}
	c.Deploy(db("on-old", "old", 5432)).OK()
	c.Deploy(db("on-new", "new", 5433)).OK()
	for _, call := range [][3]string{{"old", "on-new", "5433"}, {"new", "on-old", "5432"}} {
		lab.Await(t, func() error {
			got := inContainer(engines[call[0]], "on-"+call[0], "busybox", "wget", "-qO-", "http://"+call[1]+".svc.mcp.internal:"+call[2])
			return lab.Same("the answer", got.Stdout, call[1])
		})
	}
	c.Deploy(db("guarded", "old", 5434, `from = ["on-new"]`)).Fails(1, "the feature calls", "mcp node upgrade old")
	c.Deploy(db("second", "old", 5432)).Fails(1, "the feature calls", "mcp node upgrade old")
	c.Run("forward", "on-old", "0:5432").Fails(1, "the feature forward", "mcp node upgrade old")
}
