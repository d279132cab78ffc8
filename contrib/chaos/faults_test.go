package chaos

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// A fault breaks one machine, and returns how to heal it.
type fault struct {
	name   string
	inject func() (heal func())
}

// injectFaults keeps up to two machines broken at a time, each for up to a few steps.
func (w *world) injectFaults(random *rand.Rand, count int) {
	var machines [][]fault
	for _, d := range append(slices.Clone(w.masters), &w.edge.Daemon) {
		machines = append(machines, faultsOf(d, nil))
	}
	for _, n := range w.workers {
		machines = append(machines, faultsOf(&n.Daemon, n.engine), nil) // nil is the one before, to make workers as likely as the rest
	}
	var broken []int
	heal := map[int]func(){}
	healOldest := func() {
		heal[broken[0]]()
		broken = broken[1:]
	}
	for count > 0 {
		i := random.IntN(len(machines))
		if machines[i] == nil {
			i--
		}
		if !slices.Contains(broken, i) {
			f := machines[i][random.IntN(len(machines[i]))]
			w.note("FAULT %s", f.name)
			undo := f.inject()
			count, broken, heal[i] = count-1, append(broken, i), func() {
				undo()
				w.note("HEALED %s", f.name)
			}
			// Most are short. Some outlast an election or a move, and after some all is left to recover.
			time.Sleep(time.Duration([]int{100, 100, 300, 300, 600, 1000, 2000, 6000}[random.IntN(8)]) * time.Millisecond)
		}
		for len(broken) > 1 || len(broken) > 0 && (count == 0 || random.IntN(2) == 0) {
			healOldest()
		}
		if len(broken) == 0 && random.IntN(4) == 0 {
			time.Sleep(4 * time.Second)
		}
	}
}

func faultsOf(d *lab.Daemon, engine *lab.Engine) []fault {
	m := d.Machine
	all := []fault{
		{"kill the daemon", func() func() { d.Kill(); return d.Start }},
		{"freeze the daemon", func() func() { d.Signal(syscall.SIGSTOP); return func() { d.Signal(syscall.SIGCONT) } }},
		{"cut the link", func() func() { m.Sever(); return m.Heal }},
		{"cut the power", func() func() {
			m.PowerCut()
			return func() {
				if m.Boot(); engine != nil {
					engine.Start()
				}
				d.Start()
			}
		}},
	}
	if engine != nil {
		all = append(all, fault{"kill the engine", func() func() { engine.Kill(); return engine.Start }},
			fault{"freeze the engine", func() func() { engine.Signal(syscall.SIGSTOP); return func() { engine.Signal(syscall.SIGCONT) } }})
	}
	for i := range all {
		all[i].name += " of " + m.Name
	}
	return all
}
