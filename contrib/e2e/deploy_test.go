package e2e

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestContainerReachesAPublicAddress(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lab.Need(t, "nats")
	hub, rift := l.Machine("hub"), l.Machine("rift")
	c := l.Cluster(hub)
	c.Join(hub, lab.NodeOptions{Role: subjects.RoleMaster, Engine: hub.Engine(lab.Podman)})
	podman := rift.Engine(lab.Podman)
	worker, edge := c.Join(rift, lab.NodeOptions{Engine: podman}), c.Join(l.Machine("svc"), lab.NodeOptions{Role: subjects.RoleEdge})

	c.Must("context")
	watcher := l.Outside.Start("nats", "nats", "--context", "mcp", "sub", "mcp.>")
	watcher.Await("mcp.heartbeat.rift")

	out := c.Deploy(service("notes", `node = "rift"`, container("web", l.Push("notes:v1", "one")), publicRoute("notes.example.com"))).OK()
	lab.Equal(t, "the output", out, "notes: placed on rift (revision 1)\n  deploy: ok\n  dns: ok\n  edge: ok\n  https://notes.example.com")
	public := c.Browser(edge)
	lab.Equal(t, "the reply", public.Must(notesURL), "one")
	lab.Equal(t, "the instances", c.PS(), []string{"notes/web rift running"})
	lab.Equal(t, "the containers", len(podman.Containers("notes-web-*")), 1)

	// Each side has a certificate for its own name and no other.
	lab.Equal(t, "the edge's names", servedNames(t, public, notesURL), []string{"notes.example.com"})
	inside := c.Browser(worker)
	inside.From = hub
	lab.Equal(t, "the worker's names", servedNames(t, inside, "https://notes.svc.mcp.internal"), []string{"notes.svc.mcp.internal"})
	c.Browser(worker).Refused("https://notes.svc.mcp.internal") // from a public address

	watcher.Await("mcp.api.admin.deploy", "mcp.node.rift.service.deploy", "mcp.node.svc.edge.setup", "mcp.event.svc.edge.ready", "mcp.event.master.deploy.succeeded")
	lab.Lacks(t, watcher.Log(), "PRIVATE KEY", "mcp1_")
	lab.Contains(t, l.Outside.Must("nats", "--context", "mcp", "kv", "ls"), "nodes", "placements", "edge_routes", "services")

	c.Must("undeploy", "notes")
	public.Refused(notesURL)
	inside.Refused("https://notes.svc.mcp.internal")
	lab.Equal(t, "the containers", podman.Containers("*"), "[]")
	lab.Lacks(t, podman.Must("network", "ls"), "notes")
	lab.Equal(t, "the certificates", append(worker.Files("certs"), edge.Files("certs")...), "[]")
	lab.Equal(t, "the edge routes", lab.JSON[[]subjects.Edge](c, "edge", "list"), "[]")
	lab.Equal(t, "the instances", c.PS(), "[]")
}

func servedNames(t *testing.T, b *lab.Browser, url string) []string {
	t.Helper()
	res, err := b.Get(url)
	lab.Check(t, err)
	defer res.Body.Close()
	return res.TLS.PeerCertificates[0].DNSNames
}

func TestRestartsKeepEverything(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.Deploy(service("notes", container("web", f.lab.Push("notes:v1", "one")), publicRoute("notes.example.com"))).OK()
		runs, edges := f.engine.Runs(), lab.JSON[[]subjects.Edge](f.Cluster, "edge", "list")

		f.Master.Stop()
		f.worker.Stop()
		f.edge.Kill()
		f.worker.Start()
		f.edge.Start()
		f.public.Await(notesURL, "one") // with no master
		f.Master.Start()

		f.AwaitPS("notes/web rift running")
		f.AwaitNode("svc", subjects.NodeHealthy)
		lab.Equal(t, "the container's run", f.engine.Runs(), runs)
		lab.Equal(t, "the certificate", lab.JSON[[]subjects.Edge](f.Cluster, "edge", "list")[0].CertSerial, edges[0].CertSerial)
		lab.Lacks(t, f.Must("status"), "attention")
	})
}

func TestAgentStartsPodmansService(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	vps := l.Machine("vps")
	vps.ServeRegistry()
	c := l.Cluster(vps)
	node := c.Join(vps, lab.NodeOptions{Role: subjects.RoleMaster, Edge: true, FindEngine: true, NoAddress: true})
	c.Deploy(service("notes", `tier = "core"`, container("web", l.Push("notes:v1", "one")), publicRoute("notes.example.com"))).OK()
	run := c.Browser(node).Must(notesURL + "/run")

	node.Restart()
	c.Browser(node).Await(notesURL+"/run", run)
	lab.Equal(t, "the runtime", c.AwaitNode("vps", subjects.NodeHealthy).Runtime, lab.Podman)
}

func TestL4AndL7ShareAListener(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "ended")).OK()
	f.Deploy(service("vault", process(t, "api", "passed", "SPEAK=tls"), publicRoute("vault.example.com"), `mode = "l4"`)).OK()

	lab.Equal(t, "the l7 reply", f.public.Must(notesURL), "ended")
	f.public.Transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	lab.Equal(t, "the l4 reply", f.public.Must("https://vault.example.com"), "passed")
	lab.Equal(t, "the l4 certificate", servedNames(t, f.public, "https://vault.example.com"), []string{"testapp.invalid"})
	lab.Equal(t, "the edge's certificates", f.edge.Files("certs"), []string{"notes.example.com.pem"})
}

func TestDroppedPublicRouteLeavesTheEdge(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one") + publicRoute("wiki.example.com")).OK()
	lab.Equal(t, "the reply", f.public.Must("https://wiki.example.com"), "one")

	f.Deploy(notes(t, "one")).OK()
	f.public.Refused("https://wiki.example.com")
	lab.Equal(t, "the edge's certificates", f.edge.Files("certs"), []string{"notes.example.com.pem"})
	lab.Equal(t, "the edge routes", len(lab.JSON[[]subjects.Edge](f.Cluster, "edge", "list")), 1)
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")
}

func TestUndeployIsFinishedWhenNodesReturn(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t, "MCP_MASTER_TIMEOUTS_HEALTH_CHECK=1s")
	f.Deploy(notes(t, "one")).OK()
	f.worker.Stop()
	f.edge.Stop()
	f.AwaitNode("svc", subjects.NodeUnhealthy)
	f.AwaitPS("notes/web rift unreachable")

	lab.Contains(t, f.Must("undeploy", "notes"), "rift is unreachable", "svc is unreachable")
	f.Master.Restart()
	lab.Contains(t, f.Must("status"), "rift has yet to remove notes", "svc has yet to remove the route notes.example.com")

	f.worker.Start()
	f.edge.Start()
	lab.Await(t, func() error { return lab.Same("what is owed", strings.Count(f.Must("status"), "has yet"), 0) })
	lab.Equal(t, "what is left", append(f.worker.Files("processes"), f.edge.Files("certs")...), "[]")
	f.public.Refused(notesURL)
}

func TestNewerFormatsAreRefused(t *testing.T) {
	t.Parallel()
	l := lab.Local(t)
	m := l.Machine("vps")
	c := l.Cluster(m)
	node := c.Enrol(m, lab.NodeOptions{})
	c.Master.Stop()

	lab.Edit(t, filepath.Join(node.Dir, "node.json"), `"format": 1`, `"format": 99`)
	m.Run(lab.Bin(t, "mcp-agent"), "server", "--config", node.Config).Fails(1, "format 99", "newer mcp-agent")
	lab.Edit(t, filepath.Join(c.Master.Dir, "keys.json"), `"format": 1`, `"format": 99`)
	m.Run(lab.Bin(t, "mcp-master"), "server", "--config", c.Master.Config).Fails(1, "format 99", "newer mcp-master")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	for name, withEngine := range map[string]bool{"processes": false, "podman": true} {
		t.Run(name, func(t *testing.T) {
			lab.Slow(t)
			bin := t.TempDir()
			build := lab.Local(t).Outside.Command("go", "build", "-buildvcs=false", "-o", bin, "./contrib/demo", "./contrib/examples/hello")
			build.Dir, build.Env = lab.Root(t), append(os.Environ(), "CGO_ENABLED=0")
			lab.Run(t, build).OK()
			lab.Check(t, os.Symlink(lab.Bin(t, "mcp"), filepath.Join(bin, "mcp")))

			m := lab.New(t).Machine("laptop")
			path, runs := "PATH="+bin, "as a plain process"
			if withEngine {
				path, runs = "PATH="+os.Getenv("PATH"), "in a container on podman"
			}
			lab.Contains(t, m.Must("env", path, "TMPDIR=/run", filepath.Join(bin, "demo"), bin), runs, "Hello from mcp")
			lab.Lacks(t, m.Must("ls", "/run"), "mcp-")
			lab.Lacks(t, m.Must("podman", "ps", "--all")+m.Must("podman", "images")+m.Must("podman", "network", "ls"), "mcp", "hello")
		})
	}
}
