package program

import (
	"testing"
	"time"
)

func TestGCPercent(t *testing.T) {
	now, allocated := time.Now(), uint64(0)
	tuner := garbageTuner{policy: GarbagePolicy{RestPercent: 30, BusyHeadroom: 32 << 20}, since: now}
	for _, step := range []struct {
		name          string
		after         time.Duration
		garbage, kept uint64
		want          int
	}{
		{"at rest", time.Second, 1 << 20, 4 << 20, 30},
		{"a burst", 100 * time.Millisecond, 8 << 20, 4 << 20, 30},
		{"at rest again", time.Second, 1 << 20, 4 << 20, 30},
		{"busy", time.Second, 80 << 20, 1 << 20, 800},
		{"the heap grows within the period", 100 * time.Millisecond, 32 << 20, 16 << 20, 200},
		{"it shrinks", 100 * time.Millisecond, 32 << 20, 8 << 20, 400},
		{"it outgrows the headroom", time.Second, 200 << 20, 200 << 20, 100},
		{"the load is over", time.Minute, 32 << 20, 4 << 20, 30},
	} {
		now, allocated = now.Add(step.after), allocated+step.garbage
		if got := tuner.percent(now, allocated, step.kept); got != step.want {
			t.Errorf("%s: %d, want %d", step.name, got, step.want)
		}
	}
}
