package e2e

import (
	"crypto/tls"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func awaitPath(t *testing.T, c *lab.Cluster, kind string) {
	t.Helper()
	lab.Await(t, func() error {
		var kinds []string
		for _, e := range lab.JSON[[]subjects.Edge](c, "edge", "status") {
			kinds = append(kinds, e.Paths[0].Kind)
		}
		return lab.Same("the paths", slices.Compact(kinds), []string{kind})
	})
}

// sshServer returns a component that runs a real SSH server, and the client's arguments for it.
func sshServer(t *testing.T, l *lab.Lab, m *lab.Machine) (component string, client []string) {
	lab.Need(t, "dropbear", "dropbearkey", "ssh", "ssh-keygen")
	l.Outside.Must("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
	m.Write("home/.ssh/authorized_keys", l.Outside.Must("cat", "key.pub"))
	m.Must("mount", "--bind", m.Write("passwd", "root:x:0:0::"+m.Dir+"/home:/bin/sh\n"), "/etc/passwd")
	m.Must("dropbearkey", "-t", "ed25519", "-f", "host-key")
	return fmt.Sprintf("[[components]]\nname = 'sshd'\nexec = ['dropbear', '-F', '-E', '-s', '-p', '127.0.0.1:2200', '-r', '%s/host-key']", m.Dir),
		[]string{"ssh", "-F", "none", "-i", "key", "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=error", "-p", "2222"}
}

// This is the README's set-up.
func TestHomeServerBehindNAT(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	vps, home := l.Machine("vps"), l.BehindNAT("home")
	vps.Firewall(`chain in { type filter hook input priority 0; iifname "eth0" tcp dport != { 443, 2222, 9555, 9556 } ct state new drop; }`)
	c := l.Cluster(vps)
	edge := c.Join(vps, lab.NodeOptions{Role: subjects.RoleMaster, Edge: true, NoAddress: true, Engine: vps.Engine(lab.Podman)})
	worker := c.Join(home, lab.NodeOptions{NoAddress: true, Engine: home.Engine(lab.Podman), Flags: []string{"--allow-exec"}})
	image, pin := l.Push("app:v1", "one"), `node = "home"`
	sshd, ssh := sshServer(t, l, home)
	c.Deploy(service("notes", pin, container("web", image), publicRoute("notes.example.com"))).OK()
	c.Deploy(service("vault", pin, container("api", image), `env = ["SPEAK=tls"]`, publicRoute("vault.example.com"), `mode = "l4"`)).OK()
	lab.Contains(t, c.Deploy(service("shell", pin, sshd, publicRoute("ssh.example.com"), `mode = "tcp"`, "port = 2222", "container_port = 2200")).OK(), "tcp://ssh.example.com:2222")
	awaitPath(t, c, subjects.PathTunnel)
	c.Deploy(service("blog", `tier = "core"`, container("web", image), publicRoute("blog.example.com"))).OK()

	public, passed := c.Browser(edge), c.Browser(edge)
	passed.Transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	serves := func() {
		t.Helper()
		public.Await(notesURL+"/header/X-Forwarded-For", "["+l.Outside.IP+"]")
		lab.Equal(t, "the VPS's own service", public.Must("https://blog.example.com"), "one")
		lab.Equal(t, "the l4 certificate", servedNames(t, passed, "https://vault.example.com"), []string{"testapp.invalid"})
		session := l.Outside.Command(append(ssh, "root@"+vps.IP, "hostname; wc -c")...)
		session.Stdin = noise(3 << 20)
		lab.Equal(t, "the SSH session", lab.Run(t, session).OK(), fmt.Sprint("home\n", 3<<20))
	}
	serves()

	// A download that is not read holds up nothing else.
	stalled, err := public.Get(notesURL + "/bytes?n=10000000000")
	lab.Check(t, err)
	serves()
	stalled.Body.Close()

	c.Master.Stop()
	vps.Firewall(`chain in { type filter hook input priority 0; iifname "eth0" tcp dport != { 443, 2222 } ct state new drop; }`)
	serves()
	edge.Kill()
	worker.Kill()
	edge.Start()
	worker.Start()
	serves()
}

func TestEdgePrefersADirectPathThatWorks(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{})
	const closed = `chain in { type filter hook input priority 0; tcp dport 9444 drop; }`
	f.worker.Machine.Firewall(closed)
	f.Deploy(notes(t, "one")).OK()
	awaitPath(t, f.Cluster, subjects.PathTunnel)

	load := startLoad(t, f.Cluster, f.edge, 100*time.Millisecond)
	f.worker.Machine.Firewall("")
	awaitPath(t, f.Cluster, subjects.PathDirect)
	load.finish()

	f.worker.Machine.Firewall(closed)
	awaitPath(t, f.Cluster, subjects.PathTunnel)
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")

	// A removed node has no tunnel, though it still has its certificate.
	f.Must("node", "remove", "rift", "--force")
	f.worker.Await(`node \"rift\" is not a node of the fleet`)
}

func TestBusAndTunnelReturnUnaided(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	vps, home := l.Machine("vps"), l.BehindNAT("home")
	hosts := home.Write("hosts", vps.IP+" vps.example.com\n")
	home.Must("mount", "--bind", hosts, "/etc/hosts")
	c := l.Cluster(vps, "MCP_MASTER_TIMEOUTS_HEALTH_CHECK=1s")
	edge := c.Join(vps, lab.NodeOptions{Role: subjects.RoleEdge, Env: []string{"MCP_AGENT_PROXY_TUNNEL_ADDRESSES=vps.example.com:443"}})
	worker := c.Join(home, lab.NodeOptions{NoAddress: true, Env: []string{"MCP_AGENT_MASTER_ADDRESS=vps.example.com:9556"}})
	c.Deploy(notes(t, "one")).OK()
	public := c.Browser(edge)
	socket := openSocket(t, public, "notes.example.com")

	home.Sever()
	edge.Await("lost the link to a node", "silent for 3.5s")
	worker.Await("lost the link to the master", "no tunnel to an edge")
	c.AwaitNode("home", subjects.NodeUnhealthy)
	home.Heal()
	public.Await(notesURL, "one")
	c.AwaitNode("home", subjects.NodeHealthy)
	socket.echoes() // a short outage ends no session
	lab.Check(t, socket.CloseNow())

	const moved = "198.51.100.200"
	vps.Must("ip", "addr", "add", moved+"/24", "dev", "eth0")
	vps.Firewall(`chain in { type filter hook input priority 0; ip saddr != { ` + l.Outside.IP + `, ` + vps.IP + ` } ip daddr ` + vps.IP + ` drop; }`)
	c.AwaitNode("home", subjects.NodeUnhealthy)
	home.Write("hosts", moved+" vps.example.com\n")
	c.AwaitNode("home", subjects.NodeHealthy)
	c.Deploy(notes(t, "two")).OK()
	lab.Equal(t, "the reply", public.Must(notesURL), "two")
}
