package bench

import (
	"fmt"
	"os"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// idle measures one node that is edge and worker, with ten public containers.
func idle(r run) {
	l := lab.New(r)
	hub, m, image := l.Machine("hub"), l.Machine("vps"), l.Push("app:v1", "one")
	options, env := lab.NodeOptions{Edge: true, Engine: m.Engine(lab.Podman)}, []string{}
	if os.Getenv("MCP_PROFILES") != "" {
		options.Env, env = monitored(m), monitored(hub)
	}
	c := l.Cluster(hub, env...)
	node := c.Join(m, options)
	for i := range size(r, 10, 1) {
		c.Deploy(fmt.Sprintf("name = \"app%d\"\n[[components]]\nname = \"web\"\nimage = %q\n[[components.routes]]\nhostname = \"app%[1]d.example.com\"\npublic = true", i, image)).OK()
		c.Browser(node).Must(fmt.Sprintf("https://app%d.example.com", i))
	}
	time.Sleep(size(r, 10*time.Second, 0))
	profile("idle master", hub, 50)
	profile("idle agent", m, 50)
	var masterCPU, agentCPU, masterMemory, agentMemory series
	for range size(r, 3, 1) {
		shares := shareOfACore(size(r, 30*time.Second, time.Millisecond), c.Master.Process, node.Process)
		masterCPU, agentCPU = append(masterCPU, shares[0]), append(agentCPU, shares[1])
		masterMemory, agentMemory = append(masterMemory, megabytes(c.Master.Memory())), append(agentMemory, megabytes(node.Memory()))
	}
	r.report("idle with 10 services: master", "MB", masterMemory)
	r.report("idle with 10 services: agent", "MB", agentMemory)
	r.report("idle with 10 services: master", "% of a core", masterCPU)
	r.report("idle with 10 services: agent", "% of a core", agentCPU)
}
