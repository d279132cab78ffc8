package bench

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// A fleet is a crowd and many more dummies, with ten services on each.
type fleet struct {
	*crowd
	name    string
	dummies []*dummy
	// services counts those that are deployed, and pause is the time for the fleet to come to rest.
	services int
	pause    time.Duration
}

func largeFleet(r run) {
	agents, dummies := size(r, 50, 2), size(r, 2450, 2)
	if r.full { // the dummies' heap is gigabytes, and each collection would stall them all
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(8 << 30))
	}
	small := newCrowd(r, size(r, 10, 1))
	small.sync(size(r, 100, 1), 0)

	f := &fleet{crowd: newCrowd(r, agents), name: fmt.Sprint(agents+dummies, " nodes: "),
		services: 10 * (agents + dummies), pause: size(r, 15*time.Second, time.Millisecond)}
	r.report(f.name+"joining", "s", series{millis(func() { f.addDummies(dummies) }) / 1000})
	f.awaitHealthy(agents + dummies + 1)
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

func (f *fleet) addDummies(count int) {
	file, err := os.Create(filepath.Join(f.dir, "dummies.log"))
	lab.Check(f, err)
	f.Cleanup(func() { file.Close() })
	log := slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelWarn}))
	admin := f.connect()
	defer admin.Close()
	for i := range count {
		d := startDummy(f.crowd, f.token(admin, fmt.Sprint("d", i)), f.Master.Machine.Addr(20000+i), log)
		f.dummies = append(f.dummies, d)
		if i%20 == 19 {
			lab.Await(f, func() error { return lab.Same("the link of "+d.name, d.leaf.Linked(), true) })
		}
	}
}

// logged counts a text in the nodes' logs.
func (f *fleet) logged(text string) float64 {
	ofDummies, err := os.ReadFile(filepath.Join(f.dir, "dummies.log"))
	lab.Check(f, err)
	return float64(strings.Count(f.workers.Log()+string(ofDummies), text))
}

// zoneTimes returns the first and the last time at which a node got its present copy of the zone.
func (f *fleet) zoneTimes() (first, last time.Time) {
	var times []time.Time
	journals, _ := filepath.Glob(filepath.Join(f.dir, "n*", "names", "changes.jsonl"))
	for _, path := range journals {
		info, err := os.Stat(path)
		lab.Check(f, err)
		times = append(times, info.ModTime())
	}
	for _, d := range f.dummies {
		d.mu.Lock()
		times = append(times, d.zoneTime)
		d.mu.Unlock()
	}
	return slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
}

func (f *fleet) collect() {
	f.crowd.collect()
	runtime.GC()
}

func (f *fleet) atRest() {
	var cpu, memory, ps series
	profile("fleet idle", f.Master.Machine, 30)
	for range size(f.run, 3, 1) {
		cpu = append(cpu, shareOfACore(f.pause, f.Master.Process)[0])
		memory = append(memory, megabytes(f.Master.Memory()))
	}
	f.report(f.name+"master, idle", "MB", memory)
	f.report(f.name+"master, idle", "% of a core", cpu)
	profile("fleet ps", f.Master.Machine, 4)
	for range size(f.run, 5, 1) {
		ps = append(ps, millis(func() { lab.Equal(f, "what runs", f.running(), f.services) }))
	}
	f.report(f.name+"mcp ps", "ms", ps)
}

// deployOne returns when it began.
func (f *fleet) deployOne() time.Time {
	began := time.Now()
	f.Deploy(definition(fmt.Sprint("extra", f.services), 0)).OK()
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
	interleave(size(f.run, 5, 1),
		func(i int) {
			few = append(few, millis(func() { small.Deploy(definition(fmt.Sprint("extra", i), 0)).OK() }))
		},
		func(int) {
			var began time.Time
			many = append(many, millis(func() { began = f.deployOne() }))
			named = append(named, f.untilNamed(began))
			time.Sleep(f.pause / 3)
		})
	f.report("10 nodes: one deploy", "ms", few)
	f.report(f.name+"one deploy", "ms", many, "10 nodes", few)
	f.report(f.name+"its name on every node", "s", named)
}

// restarts kills the master while some nodes still lack the name of a deploy, and deploys again once it sees them all.
func (f *fleet) restarts(beside string, count int) {
	var seen, named series
	for range count {
		f.collect()
		f.deployOne()
		time.Sleep(f.pause / 10)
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
