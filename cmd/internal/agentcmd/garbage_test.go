package agentcmd

import "testing"

func TestGCPercent(t *testing.T) {
	for _, c := range []struct {
		rate float64
		live uint64
		want int
	}{
		{1 << 20, 4 << 20, 100},
		{80 << 20, 1 << 20, 800},
		{80 << 20, 8 << 20, 400},
		{80 << 20, 200 << 20, 100},
	} {
		if got := gcPercent(c.rate, c.live); got != c.want {
			t.Errorf("%v bytes a second with %d live: %d, want %d", c.rate, c.live, got, c.want)
		}
	}
}
