package program

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// busyRate is the garbage, in bytes a second, from which a daemon counts as busy.
	busyRate = 16 << 20
	// ratePeriod is the least time over which that is measured, so that the burst of one deploy does not count.
	ratePeriod = time.Second

	// These are Go's own: the default of GOGC, and the least heap that it is taken of.
	usualPercent = 100
	leastHeap    = 4 << 20
)

// A GarbagePolicy trades memory for time, one way at rest and another under load.
type GarbagePolicy struct {
	// RestPercent is GOGC at rest.
	RestPercent int
	// BusyHeadroom is how much garbage may gather under load, if that is more than Go's usual.
	BusyHeadroom uint64
}

// Follow looks at the heap after each collection, and so costs nothing at rest. GOGC turns it off.
func (p GarbagePolicy) Follow() {
	if os.Getenv("GOGC") == "" {
		t := &garbageTuner{policy: p, since: time.Now()}
		t.tuneAfterCollection(usualPercent)
	}
}

// A garbageTuner chooses GOGC.
type garbageTuner struct {
	policy GarbagePolicy
	busy   bool

	// The start of the period over which the rate is being measured.
	since         time.Time
	allocatedThen uint64
}

func (t *garbageTuner) tuneAfterCollection(current int) {
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		allocated, kept := readHeap()
		percent := t.percent(time.Now(), allocated, kept)
		if percent != current {
			debug.SetGCPercent(percent) // this stops the world
		}
		t.tuneAfterCollection(percent)
	}, struct{}{})
}

// percent returns GOGC until the next collection. The headroom is a size and GOGC a share of what is kept,
// so it is worked out each time: the share of a small heap would multiply a large one.
func (t *garbageTuner) percent(now time.Time, allocated, kept uint64) int {
	if period := now.Sub(t.since); period >= ratePeriod {
		t.busy = float64(allocated-t.allocatedThen)/period.Seconds() >= busyRate
		t.since, t.allocatedThen = now, allocated
	}
	if !t.busy {
		return t.policy.RestPercent
	}
	return max(int(100*t.policy.BusyHeadroom/max(kept, leastHeap)), usualPercent)
}

// readHeap returns all that was ever allocated, and the size that GOGC is a share of.
func readHeap() (allocated, kept uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/gc/scan/stack:bytes"},
		{Name: "/gc/scan/globals:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples[1:] {
		kept += sample.Value.Uint64()
	}
	return samples[0].Value.Uint64(), kept
}
