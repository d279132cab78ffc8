package agentcmd

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// An agent's heap is a few megabytes, so a busy proxy would collect its garbage dozens of times a second.
const (
	// busyHeadroom is how much garbage may gather while the agent is busy.
	busyHeadroom = 32 << 20
	// busyRate is the garbage, in bytes a second, from which it is.
	busyRate = 16 << 20

	usualGCPercent = 100
)

// collectLessWhenBusy looks after each collection how soon it came, and so costs nothing at rest. GOGC turns it off.
func collectLessWhenBusy() {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var review func(since time.Time, allocatedThen uint64)
	review = func(since time.Time, allocatedThen uint64) {
		runtime.AddCleanup(new([32]byte), func(struct{}) {
			metrics.Read(samples)
			allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
			debug.SetGCPercent(gcPercent(float64(allocated-allocatedThen)/time.Since(since).Seconds(), live))
			review(time.Now(), allocated)
		}, struct{}{})
	}
	review(time.Now(), 0)
}

func gcPercent(bytesASecond float64, live uint64) int {
	if bytesASecond < busyRate {
		return usualGCPercent
	}
	const leastHeap = 4 << 20 // which Go's own target never goes below
	return max(int(100*busyHeadroom/max(live, leastHeap)), usualGCPercent)
}
