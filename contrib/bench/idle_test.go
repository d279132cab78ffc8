package bench

import (
	"fmt"
	"os"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// idle measures a master and its one node at rest, beside the same of the first release.
func idle(r run) {
	l := lab.New(r)
	master, agent := idleCluster(r, l, lab.Current)
	oldMaster, oldAgent := idleCluster(r, l, lab.Released)
	daemons := []*lab.Process{master, oldMaster, agent, oldAgent}

	time.Sleep(size(r, time.Minute, 0))
	cpu, memory, own := make([]series, len(daemons)), make([]series, len(daemons)), make([]series, len(daemons))
	for range size(r, 7, 1) {
		for i, share := range shareOfACore(size(r, 30*time.Second, time.Millisecond), daemons...) {
			cpu[i], memory[i] = append(cpu[i], share), append(memory[i], megabytes(daemons[i].Memory()))
			own[i] = append(own[i], megabytes(daemons[i].OwnMemory()))
		}
	}
	for i, name := range []string{"master", "agent"} {
		r.report("idle with 10 services: "+name, "MB", memory[2*i], "the first release", memory[2*i+1])
		r.report("  without its code", "MB", own[2*i], "the first release", own[2*i+1])
		r.report("idle with 10 services: "+name, "% of a core", cpu[2*i], "the first release", cpu[2*i+1])
	}
}

// idleCluster has one node that is edge and worker, with ten public containers.
func idleCluster(r run, l *lab.Lab, version lab.Version) (master, agent *lab.Process) {
	const definition = `name = "app%d"
[[components]]
name = "web"
image = %q
routes = [{ hostname = "app%[1]d.example.com", public = true }]
`
	hub, m, image := l.Machine("hub"+string(version)), l.Machine("vps"+string(version)), l.Push("app:v1", "one")
	c, options := l.Init(hub), lab.NodeOptions{Edge: true, Engine: m.Engine(lab.Podman), Version: version}
	if os.Getenv("MCP_PROFILES") != "" {
		options.Env, c.Master.Env = monitored(m), monitored(hub)
	}
	c.Master.Version, c.CLI = version, version
	c.Master.Start()
	node := c.Join(m, options)
	for i := range size(r, 10, 1) {
		c.Deploy(fmt.Sprintf(definition, i, image)).OK()
		c.Browser(node).Must(fmt.Sprintf("https://app%d.example.com", i))
	}
	profile("idle "+hub.Name, hub, 120)
	profile("idle "+m.Name, m, 120)
	return c.Master.Process, node.Process
}
