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
)

// A GarbagePolicy trades memory for time, one way at rest and another under load.
type GarbagePolicy struct {
	// RestPercent is GOGC at rest.
	RestPercent int
	// BusyHeadroom is how much garbage may gather under load, if that is more than Go's usual.
	BusyHeadroom uint64
}

// Follow looks after each collection how soon that came, and so costs nothing at rest. GOGC turns it off.
func (p GarbagePolicy) Follow() {
	if os.Getenv("GOGC") == "" {
		p.reviewAfterCollection(time.Now(), 0)
	}
}

func (p GarbagePolicy) reviewAfterCollection(since time.Time, allocatedThen uint64) {
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		if time.Since(since) < ratePeriod {
			p.reviewAfterCollection(since, allocatedThen)
			return
		}
		samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		debug.SetGCPercent(p.percent(float64(allocated-allocatedThen)/time.Since(since).Seconds(), live))
		p.reviewAfterCollection(time.Now(), allocated)
	}, struct{}{})
}

func (p GarbagePolicy) percent(bytesASecond float64, live uint64) int {
	const usualPercent, leastHeap = 100, 4 << 20 // Go's own
	if bytesASecond < busyRate {
		return p.RestPercent
	}
	return max(int(100*p.BusyHeadroom/max(live, leastHeap)), usualPercent)
}
