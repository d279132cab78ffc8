package bench

import (
	"fmt"

	"github.com/metacircular/mcp/contrib/lab"
)

// largeSync compares each work with a tenth of it, each time on a new fleet of 20 workers.
func largeSync(r run) {
	for _, work := range []struct {
		name   string
		public int
	}{{"sync of 1,000 services", 0}, {"10,000 routes on one edge", 10}} {
		var seconds, memory [2]series
		measure := func(i, services int) func(int) {
			return func(int) {
				c := newCrowd(r, size(r, 20, 1))
				watched := map[bool]*lab.Daemon{false: c.Master, true: &c.edge.Daemon}[work.public > 0]
				profile(fmt.Sprint("sync master ", work.public, " ", services), c.Master.Machine, 10)
				profile(fmt.Sprint("sync edge ", work.public, " ", services), c.edge.Machine, 10)
				seconds[i] = append(seconds[i], c.sync(services, work.public))
				memory[i] = append(memory[i], megabytes(watched.PeakMemory()))
				for _, p := range []*lab.Process{c.Master.Process, c.edge.Process, c.workers} {
					p.Kill()
				}
			}
		}
		interleave(size(r, 3, 1), measure(0, size(r, 100, 1)), measure(1, size(r, 1000, 2)))
		r.report(work.name, "s", seconds[1], "a tenth", seconds[0])
		r.report(work.name+": peak memory", "MB", memory[1], "a tenth", memory[0])
	}
}
