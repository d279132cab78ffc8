package agent

import (
	"context"
	goruntime "runtime"
	"sync/atomic"
	"time"

	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sync/singleflight"

	"github.com/metacircular/mcp/kv/restic"
	"github.com/metacircular/mcp/subjects"
)

const (
	// readingPatience is how long a heartbeat waits for new figures, and stuckAfter how long they may fail to come.
	readingPatience, stuckAfter = 250 * time.Millisecond, 10 * time.Second
	stuckProblem                = "it is waiting for its disk"
)

// A gauge has the figures of a heartbeat. Reading them waits for entries that are being written, and a slow disk must
// not silence a node.
type gauge struct {
	reading singleflight.Group
	began   atomic.Pointer[time.Time]
	last    atomic.Pointer[subjects.Heartbeat]
}

// figures returns a new reading, or else the last one.
func (g *gauge) figures(read func() subjects.Heartbeat) (beat subjects.Heartbeat) {
	stuck := false
	select {
	case <-g.reading.DoChan("", func() (any, error) {
		g.began.Store(new(time.Now()))
		g.last.Store(new(read()))
		g.began.Store(nil)
		return nil, nil
	}):
	case <-time.After(readingPatience):
		began := g.began.Load()
		stuck = began != nil && time.Since(*began) > stuckAfter
	}
	if last := g.last.Load(); last != nil {
		beat = *last
	}
	if stuck {
		beat.Problem, beat.DiskStuck = stuckProblem, true
	}
	return beat
}

// recent returns the last reading, if it is younger than an age.
func (g *gauge) recent(age time.Duration) (subjects.Heartbeat, bool) {
	last := g.last.Load()
	if last == nil || time.Since(last.Time) >= age {
		return subjects.Heartbeat{}, false
	}
	return *last, true
}

// read leaves a figure at zero if the machine does not give it.
func (a *agent) read(ctx context.Context) (beat subjects.Heartbeat) {
	beat.Time = time.Now()
	beat.Generation, beat.CPUs = a.routes.Generation(), goruntime.NumCPU()
	beat.NoRestic = !restic.Installed()
	for _, o := range a.services.List() {
		beat.Containers += o.Running()
		beat.Generation = max(beat.Generation, o.Generation)
	}
	if avg, err := load.AvgWithContext(ctx); err == nil {
		beat.Load = avg.Load1
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		beat.MemoryTotal, beat.MemoryAvailable = memory.Total, memory.Available
	}
	if usage, err := disk.UsageWithContext(ctx, a.cfg.Dir); err == nil {
		beat.DiskTotal, beat.DiskFree = usage.Total, usage.Free
	}
	return beat
}
