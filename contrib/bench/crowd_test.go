package bench

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A crowd is a real master, a real edge, and workers that share one process and run nothing.
type crowd struct {
	run
	*lab.Cluster
	edge    *lab.Node
	workers *lab.Process
	input   io.Writer
	dir     string // of the workers
}

// buildCrowd returns the test binary of package agent, which alone can give an agent a runtime that is in memory.
func buildCrowd(r run) string {
	path := filepath.Join(lab.Root(r), ".cache", "crowd.test")
	cmd := exec.Command("go", "test", "-c", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./agent")
	cmd.Dir, cmd.Env = lab.Root(r), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("build the crowd: %v\n%s", err, out)
	}
	return path
}

func newCrowd(r run, workers int) *crowd {
	l := lab.Local(r)
	hub, front, m := l.Machine("hub"), l.Machine("edge"), l.Machine("crowd")
	c := &crowd{run: r, dir: m.Dir, Cluster: l.Cluster(hub, append(monitored(hub), "MCP_MASTER_REGISTRATION_MAX_NODES=3000")...)}
	c.edge = c.Join(front, lab.NodeOptions{Role: subjects.RoleEdge, Env: monitored(front)})
	cmd := m.Command(buildCrowd(r), "crowd", m.Dir, m.IP)
	tokens, err := cmd.StdinPipe()
	lab.Check(r, err)
	c.workers, c.input = m.StartCommand("crowd", cmd), tokens
	admin := c.connect()
	defer admin.Close()
	for i := range workers {
		name := fmt.Sprint("n", i)
		fmt.Fprintln(tokens, c.token(admin, name))
		if i%20 == 19 {
			c.workers.Await(fmt.Sprintln("joined", name))
		}
	}
	c.awaitHealthy(workers + 1)
	return c
}

func (c *crowd) connect() *nats.Conn {
	credentials := nats.UserCredentials(filepath.Join(filepath.Dir(c.Profile), "user.creds"))
	admin, err := nats.Connect("tls://"+c.Master.Machine.Addr(9555), nats.RootCAs(c.CA), credentials)
	lab.Check(c, err)
	return admin
}

func (c *crowd) token(admin *nats.Conn, node string) string {
	added, err := bus.Request(c.Context(), admin, subjects.NodeAdd, "admin", subjects.NodeAddRequest{Name: node})
	lab.Check(c, err)
	return added.Token
}

func (c *crowd) awaitHealthy(nodes int) {
	lab.Await(c, func() error {
		return lab.Same("the healthy nodes", strings.Count(c.Must("node", "list"), " healthy "), nodes)
	})
}

// definition has an internal route, and so a name and a certificate, and any number of public ones.
func definition(name string, public int) string {
	text := fmt.Sprintf("name = %q\n[[components]]\nname = \"web\"\nexec = [\"true\"]\nhealth = { cmd = [\"true\"] "+
		"}\n[[components.routes]]\n", name)
	for i := range public {
		text += fmt.Sprintf("[[components.routes]]\nname = \"r%d\"\nhostname = \"r%[1]d.%s.example.com\"\npublic = true\n", i, name)
	}
	return text
}

// sync deploys services, and returns the seconds that it took.
func (c *crowd) sync(services, public int) float64 {
	for i := range services {
		name := fmt.Sprint("app", i)
		c.Master.Machine.Write("master/admin/services/"+name+".toml", definition(name, public))
	}
	return millis(func() {
		ctx, cancel := context.WithTimeout(c.Context(), time.Hour)
		defer cancel()
		cmd := c.Command("sync")
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
		if out, err := cmd.CombinedOutput(); err != nil {
			c.Fatalf("mcp sync: %v: %s", err, out[max(len(out)-2000, 0):])
		}
	}) / 1000
}

// collect has the workers' process collect its garbage now. Real nodes would not all stall together for that.
func (c *crowd) collect() {
	count := func() int { return strings.Count(c.workers.Log(), "collected\n") }
	before := count()
	fmt.Fprintln(c.input)
	lab.Await(c, func() error { return lab.Same("the collections", count(), before+1) })
}

func (c *crowd) running() int { return strings.Count(c.Run("ps").Stdout, " running ") }

func (c *crowd) root() *x509.Certificate {
	text, err := os.ReadFile(c.CA)
	lab.Check(c, err)
	root, err := bus.ParseCertificate(text)
	lab.Check(c, err)
	return root
}
