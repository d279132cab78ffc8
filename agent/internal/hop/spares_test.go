package hop

import (
	"testing"
	"time"
)

func TestSparesFor(t *testing.T) {
	for _, c := range []struct {
		roundTrip      time.Duration
		others, spares int
	}{
		{200 * time.Microsecond, 0, 4},
		{20 * time.Millisecond, 0, 64},
		{20 * time.Millisecond, 15, 64},
		{20 * time.Millisecond, 63, 16},
		{20 * time.Millisecond, 2000, 4},
	} {
		if got := sparesFor(c.roundTrip, c.others); got != c.spares {
			t.Errorf("%v beside %d others: %d, want %d", c.roundTrip, c.others, got, c.spares)
		}
	}
}
