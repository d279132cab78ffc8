package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// withHostPrograms lets a container run the programs of the machine, and of the lab.
func withHostPrograms(t *testing.T, more ...string) string {
	paths := append([]string{"/usr", "/lib", "/lib64", lab.Unpacked(t, "bind")}, more...)
	for i, path := range paths {
		paths[i] = path + ":" + path
	}
	return "volumes = " + tomlList(paths...)
}

func tomlList(words ...string) string {
	list, _ := json.Marshal(words)
	return string(list)
}

func TestADNSServerBehindUDPRoutes(t *testing.T) {
	t.Parallel()
	lab.Need(t, "dig")
	l := lab.New(t)
	home, vps := l.BehindNAT("home"), l.Machine("vps")
	engines := map[string]*lab.Engine{"home": home.Engine(lab.Podman), "vps": vps.Engine(lab.Podman)}
	f := newFleet(l, home, lab.NodeOptions{Engine: engines["home"], NoAddress: true})
	f.Join(vps, lab.NodeOptions{Engine: engines["vps"]})
	image := l.Push("app:v1", "one")
	for node := range engines {
		f.Deploy(service("client-"+node, `node = "`+node+`"`, container("web", image), withHostPrograms(t))).OK()
	}
	long := strings.Repeat(`"`+strings.Repeat("x", 250)+`" `, 12) // more than one packet holds

	for i, m := range []*lab.Machine{home, vps} { // through the tunnel, and then directly
		name, answer := "dns-"+m.Name, fmt.Sprint("192.0.2.", i+1)
		named := m.NamedCommand("www A "+answer, "long TXT "+long)
		deployed := f.Deploy(service(name, `node = "`+m.Name+`"`, container("named", image), "entrypoint = "+tomlList(named...),
			withHostPrograms(t, m.Dir+"/named"), portRoute("udp", 53, "public = true"), portRoute("tcp", 53, "public = true"))).OK()
		lab.Contains(t, deployed, "udp://")
		for _, ip := range []string{f.edge.Machine.IP, f.edge.Machine.IPv6} {
			dig := func(args ...string) string {
				return l.Outside.Must(append([]string{"dig", "@" + ip, "+short", "+tries=1", "+time=20", "+ignore"}, args...)...)
			}
			lab.Equal(t, "the answer over UDP", dig("www.example.com"), answer)
			lab.Equal(t, "the answer over TCP", dig("+tcp", "www.example.com"), answer)
			lab.Equal(t, "a long answer", dig("+bufsize=4096", "+nocookie", "long.example.com", "TXT"), strings.TrimSpace(long))
		}
		for node, engine := range engines {
			lab.Await(t, func() error {
				got := inContainer(engine, "client-"+node, "/usr/bin/dig", "@"+name+".svc.mcp.internal", "+short", "+ignore", "+tries=1", "www.example.com")
				return lab.Same("the answer on "+node, strings.TrimSpace(got.Stdout+got.Stderr), answer)
			})
		}
		lab.Contains(t, f.Must("route", "list"), "udp")
		f.Must("undeploy", name)
		l.Outside.Run("dig", "@"+f.edge.Machine.IP, "+tries=1", "www.example.com").Fails(9, "refused")
	}
}

// echoed sends until it is answered, as a client of UDP must. Its socket takes replies only from the address that it asked.
func echoed(conn net.Conn, size int) error {
	sent, got := bytes.Repeat([]byte{byte(size)}, size), make([]byte, 64<<10)
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := conn.Write(sent); err != nil {
		return err
	}
	n, err := conn.Read(got)
	if err != nil {
		return err
	}
	return lab.Same("getting the same back", bytes.Equal(got[:n], sent), true)
}

func TestAUDPSessionOutlastsDeploysAndRestarts(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	home := l.BehindNAT("home")
	f := newFleet(l, home, lab.NodeOptions{Engine: home.Engine(lab.Podman), NoAddress: true})
	f.edge.Machine.Must("ip", "addr", "add", "198.51.100.200/24", "dev", "eth0")
	game := func(version string, more ...string) string {
		return service("game", container("server", l.Push("app:"+version, version)), `env = ["UDP=:4000"]`,
			portRoute("udp", 4000, append(more, "public = true")...))
	}
	f.Deploy(game("v1")).OK()
	conn, err := l.Outside.Dial(t.Context(), "udp", "198.51.100.200:4000")
	lab.Check(t, err)
	defer conn.Close()
	for _, size := range []int{0, 1, 1400, 9000, 65_507} {
		lab.Await(t, func() error { return echoed(conn, size) })
	}
	for i, change := range []func(){func() { f.Deploy(game("v2")).OK() }, f.edge.Restart, f.Master.Stop, f.worker.Restart} {
		change()
		lab.Await(t, func() error { return echoed(conn, 100+i) })
	}

	f.Master.Start()
	f.awaitCalm(t)
	f.Deploy(game("v2", `allow = ["192.0.2.0/24"]`)).OK()
	lab.Equal(t, "shutting out a client that has a session", echoed(conn, 10) != nil, true)
	f.Deploy(service("other", container("server", l.Push("app:v1", "v1")), portRoute("udp", 4000, "public = true"))).Fails(1, "port 4000/udp belongs to the service game")
}
