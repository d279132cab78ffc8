package bench

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// soak redeploys a container behind NAT, without a pause, while requests go to it.
func soak(r run) {
	l := lab.New(r)
	hub, front, m, image := l.Machine("hub"), l.Machine("edge"), l.BehindNAT("worker"), l.Push("app:v1", "")
	c := l.Cluster(hub, monitored(hub)...)
	public := c.Browser(c.Join(front, lab.NodeOptions{Role: subjects.RoleEdge, Env: monitored(front)}))
	c.Join(m, lab.NodeOptions{Engine: m.Engine(lab.Podman), NoAddress: true, Env: monitored(m)})
	deploys := 0
	deploy := func() {
		deploys++
		c.Deploy(fmt.Sprintf("name = \"app\"\n[[components]]\nname = \"web\"\nimage = %q\nenv = [\"VERSION=%d\"]\n[[components.routes]]\nhostname = \"app.example.com\"\npublic = true", image, deploys)).OK()
	}
	deploy()

	var requests, failures atomic.Int64
	busy, rested := map[*lab.Machine][]string{}, map[*lab.Machine][]string{}
	measure := func(pause time.Duration, figures map[*lab.Machine][]string) {
		time.Sleep(size(r, pause, 0))
		for _, m := range []*lab.Machine{hub, front, m} {
			g := gauges(r, m, "go_goroutines", "process_open_fds", "go_memstats_heap_alloc_bytes")
			figures[m] = append(figures[m], fmt.Sprintf("%.0f/%.0f/%.1f", g[0], g[1], g[2]/1e6))
		}
	}
	minutes := size(r, 10, 1)
	for minute := 1; minute <= minutes; minute++ {
		end := time.Now().Add(size(r, time.Minute, time.Second))
		var load sync.WaitGroup
		for range 8 {
			load.Go(func() {
				for ; time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
					requests.Add(1)
					if _, err := public.Fetch("https://app.example.com"); err != nil {
						failures.Add(1)
					}
				}
			})
		}
		for time.Now().Before(end) {
			deploy()
		}
		load.Wait()
		measure(2*time.Second, busy) // for connections to apps to close
		if minute == 1 || minute == minutes/2 || minute == minutes {
			measure(25*time.Second, rested) // for NATS to drop the blocks that it was writing from its cache
		}
	}
	r.report("soak: deploys", "", series{float64(deploys)})
	r.report(fmt.Sprintf("soak: failed, of %d requests", requests.Load()), "", series{float64(failures.Load())})
	for m := range busy {
		if profile("soak "+m.Name, m, 1); r.full {
			fmt.Printf("soak: %-6s goroutines/files/heap MB after each minute: %s\n", m.Name, strings.Join(busy[m], " "))
			fmt.Printf("soak: %-6s and after a rest at minutes 1, 5 and 10: %s\n", m.Name, strings.Join(rested[m], " "))
		}
	}
	time.Sleep(size(r, 2*time.Second, 0))
}
