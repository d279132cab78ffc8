package bench

import (
	"fmt"
	"os"      //TEMP
	"strconv" //TEMP
	"strings"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// A fleet is a crowd with ten services on each node.
type fleet struct {
	*crowd
	name string
	// services counts those that are deployed, and pause is the time for the fleet to come to rest.
	services int
	pause    time.Duration
}

func largeFleet(r run) {
	nodes := size(r, 2500, 3)
	if n, _ := strconv.Atoi(os.Getenv("NODES")); n > 0 {
		nodes = n
	} //TEMP
	small := newCrowd(r, size(r, 10, 1))
	small.sync(size(r, 100, 1), 0)

	f := &fleet{name: fmt.Sprint(nodes, " nodes: "), services: 10 * nodes, pause: size(r, 15*time.Second, time.Millisecond)}
	r.report(f.name+"joining", "s", series{millis(func() { f.crowd = newCrowd(r, nodes) }) / 1000})
	profile("fleet sync", f.Master.Machine, 90)
	r.report(f.name+"sync of ten services each", "s", series{f.sync(f.services, 0)})
	f.collect()
	time.Sleep(f.pause)

	f.atRest()
	f.deploys(small)
	f.restarts("", size(r, 2, 1))
	for range size(r, 2, 0) {
		f.Master.Machine.Start("busy", "sh", "-c", "while :; do :; done")
	}
	f.restarts(" beside two busy loops", 1)
	downs := strings.Count(f.Must("events", "--kind", "node.down"), "node.down")
	r.report(f.name+"node.down, all through", "events", series{float64(downs)})
	r.report(f.name+"told that the master is busy", "times", series{f.logged("the master is busy")})
	r.report(f.name+"told that it did not accept them", "times", series{f.logged("did not accept")})
}

func (f *fleet) atRest() {
	var cpu, crowdCPU, memory, ps series
	profile("fleet idle", f.Master.Machine, 30)
	for range size(f.run, 3, 1) {
		shares := shareOfACore(f.pause, append([]*lab.Process{f.Master.Process}, f.workers...)...)
		var workers float64
		for _, share := range shares[1:] {
			workers += share
		}
		cpu, crowdCPU, memory = append(cpu, shares[0]), append(crowdCPU, workers), append(memory, megabytes(f.Master.Memory()))
	}
	f.report(f.name+"master, idle", "MB", memory)
	f.report(f.name+"master, idle", "% of a core", cpu)
	f.report(f.name+"all the agents, idle", "% of a core", crowdCPU)
	profile("fleet ps", f.Master.Machine, 4)
	for range size(f.run, 5, 1) {
		ps = append(ps, millis(func() { lab.Equal(f, "what runs", f.running(), f.services) }))
	}
	f.report(f.name+"mcp ps", "ms", ps)
}

// deployOne returns when it began.
func (f *fleet) deployOne() time.Time {
	began := time.Now()
	f.Deploy(definition(fmt.Sprint("extra", f.services), 1)).OK()
	f.services++
	return began
}

// untilNamed returns the seconds from a time until the last worker had stored a change to the zone.
func (f *fleet) untilNamed(since time.Time) float64 {
	f.await("every worker has the change", func() bool {
		first, _ := f.zoneTimes()
		return first.After(since)
	})
	time.Sleep(f.pause / 5) // in case it comes in two parts
	_, last := f.zoneTimes()
	return last.Sub(since).Seconds()
}

// await asks seldom, or the asking would take a core.
func (f *fleet) await(what string, done func() bool) {
	for deadline := time.Now().Add(10 * time.Minute); !done(); time.Sleep(max(f.pause/10, 50*time.Millisecond)) {
		if time.Now().After(deadline) {
			f.Fatalf("waited in vain until %s", what)
		}
	}
}

func (f *fleet) deploys(small *crowd) {
	var few, many, named series
	f.collect()
	profile("fleet deploy", f.Master.Machine, 15)
	interleave(size(f.run, 7, 1),
		func(i int) {
			few = append(few, millis(func() { small.Deploy(definition(fmt.Sprint("extra", i), 1)).OK() }))
		},
		func(int) {
			var began time.Time
			many = append(many, millis(func() { began = f.deployOne() }))
			named = append(named, f.untilNamed(began))
		})
	f.report("10 nodes: one deploy", "ms", few)
	f.report(f.name+"one deploy", "ms", many, "10 nodes", few)
	f.report(f.name+"its name on every node", "s", named)
}

// restarts kills the master while most nodes still lack the name of a deploy, and deploys again once it sees them all.
func (f *fleet) restarts(beside string, count int) {
	var seen, named series
	for range count {
		f.collect()
		f.deployOne()
		f.Master.Kill()
		seen = append(seen, millis(func() {
			f.Master.Start()
			profile("fleet restart"+beside, f.Master.Machine, 20)
			f.await("the master sees every service", func() bool { return f.running() == f.services })
		})/1000)
		named = append(named, f.untilNamed(f.deployOne()))
	}
	f.report(f.name+"a full view after a restart"+beside, "s", seen)
	f.report(f.name+"then a new name on every node", "s", named)
}
