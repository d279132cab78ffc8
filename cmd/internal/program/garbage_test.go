package program

import "testing"

func TestGCPercent(t *testing.T) {
	policy := GarbagePolicy{RestPercent: 30, BusyHeadroom: 32 << 20}
	for _, c := range []struct {
		rate float64
		live uint64
		want int
	}{
		{1 << 20, 4 << 20, 30},
		{80 << 20, 1 << 20, 800},
		{80 << 20, 8 << 20, 400},
		{80 << 20, 200 << 20, 100},
	} {
		if got := policy.percent(c.rate, c.live); got != c.want {
			t.Errorf("%v bytes a second with %d live: %d, want %d", c.rate, c.live, got, c.want)
		}
	}
}
