package bench

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A crowd is a real master, a real edge, and workers that share a few processes and run nothing.
type crowd struct {
	run
	*lab.Cluster
	edge    *lab.Node
	dir     string
	workers []*lab.Process
	inputs  []io.Writer
}

// nodesInAProcess keeps each within the usual limit of open files.
const nodesInAProcess = 500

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
	hub, front, program := l.Machine("hub"), l.Machine("edge"), buildCrowd(r)
	c := &crowd{run: r, dir: filepath.Dir(hub.Dir), Cluster: l.Cluster(hub, append(monitored(hub), "MCP_MASTER_REGISTRATION_MAX_NODES=3000")...)}
	c.edge = c.Join(front, lab.NodeOptions{Role: subjects.RoleEdge, Env: monitored(front)})
	profile(fmt.Sprint("join ", workers), hub, 40)
	admin, err := nats.Connect("tls://"+hub.Addr(9555), nats.RootCAs(c.CA),
		nats.UserCredentials(filepath.Join(filepath.Dir(c.Profile), "user.creds")))
	lab.Check(r, err)
	defer admin.Close()
	for i := range workers {
		if i%nodesInAProcess == 0 {
			c.startProcess(program, l.Machine(fmt.Sprint("crowd", i)))
		}
		name, last := fmt.Sprint("n", i), len(c.workers)-1
		added, err := bus.Request(r.Context(), admin, subjects.NodeAdd, "admin", subjects.NodeAddRequest{Name: name})
		lab.Check(r, err)
		fmt.Fprintln(c.inputs[last], added.Token)
		if i%20 == 19 {
			c.workers[last].Await(fmt.Sprintln("joined", name))
		}
	}
	lab.Await(r, func() error {
		return lab.Same("the healthy nodes", strings.Count(c.Must("node", "list"), " healthy "), workers+1)
	})
	return c
}

func (c *crowd) startProcess(program string, m *lab.Machine) {
	cmd := m.Command(program, "crowd", m.Dir, m.IP)
	input, err := cmd.StdinPipe()
	lab.Check(c, err)
	c.workers, c.inputs = append(c.workers, m.StartCommand("crowd", cmd)), append(c.inputs, input)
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
		ctx, cancel := context.WithTimeout(c.Context(), 20*time.Minute)
		defer cancel()
		cmd := c.Command("sync")
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
		if out, err := cmd.CombinedOutput(); err != nil {
			c.Fatalf("mcp sync: %v: %s", err, out[max(len(out)-2000, 0):])
		}
	}) / 1000
}

// collect has the workers' processes collect their garbage now. Real nodes would not all stall together for that.
func (c *crowd) collect() {
	for i, p := range c.workers {
		count := func() int { return strings.Count(p.Log(), "collected\n") }
		before := count()
		fmt.Fprintln(c.inputs[i])
		lab.Await(c, func() error { return lab.Same("the collections", count(), before+1) })
	}
}

func (c *crowd) running() int { return strings.Count(c.Run("ps").Stdout, " running ") }

// logged counts a text in the workers' logs.
func (c *crowd) logged(text string) (count float64) {
	for _, p := range c.workers {
		count += float64(strings.Count(p.Log(), text))
	}
	return count
}

// zoneTimes returns the first and the last time at which a worker stored its present copy of the zone.
func (c *crowd) zoneTimes() (first, last time.Time) {
	journals, _ := filepath.Glob(filepath.Join(c.dir, "crowd*", "*", "names", "changes.jsonl"))
	times := make([]time.Time, len(journals))
	for i, path := range journals {
		info, err := os.Stat(path)
		lab.Check(c, err)
		times[i] = info.ModTime()
	}
	return slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
}
