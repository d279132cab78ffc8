package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/metacircular/mcp/bus"
)

// A story is a master's doubt, and a clock that ticks on time unless it is stalled.
type story struct {
	doubt
	now time.Time
}

func (s *story) pass(d time.Duration) {
	for range d / tickInterval {
		s.now = s.now.Add(tickInterval)
		s.tick(s.now)
	}
}

func (s *story) silence(nodes int) {
	for range nodes {
		s.fellSilent(s.now)
	}
}

func TestDoubt(t *testing.T) {
	const nodes, probeTime = 100, 3 * time.Second
	pause := bus.LongestPause(nodes)
	for name, c := range map[string]struct {
		happen func(*story)
		want   time.Duration
	}{
		"a few nodes fall silent": {func(s *story) { s.silence(manySilent - 1) }, 0},
		"one of them returns":     {func(s *story) { s.silence(3); s.settled(s.now, "a", true) }, 0},
		"a short stall":           {func(s *story) { s.now = s.now.Add(tickInterval + slowAfter) }, probeTime},
		"a long stall":            {func(s *story) { s.now = s.now.Add(time.Minute) }, pause},
		"a slow bus":              {func(s *story) { s.wasLate(s.now, 2*time.Second) }, probeTime},
		"a node was turned away":  {func(s *story) { s.turnedAway(s.now.Add(-time.Second)) }, pause - time.Second},
		"none ever was":           {func(s *story) { s.turnedAway(time.Time{}) }, 0},
		"many fall silent":        {func(s *story) { s.silence(manySilent) }, pause},
		"and stay so":             {func(s *story) { s.silence(50); s.pass(time.Minute) }, 0},
		"they come back slowly": {func(s *story) {
			s.silence(50)
			for i := range 49 {
				s.pass(10 * time.Second)
				s.settled(s.now, fmt.Sprint(i), true)
			}
		}, pause},
		"one of them comes and goes": {func(s *story) {
			s.silence(50)
			for range 9 {
				s.pass(10 * time.Second)
				s.settled(s.now, "a", true)
				s.silence(1)
			}
		}, 0},
		"many fall silent a second time": {func(s *story) {
			s.silence(manySilent)
			s.pass(time.Minute)
			for i := range manySilent {
				s.settled(s.now, fmt.Sprint(i), false)
			}
			s.silence(manySilent)
		}, pause},
	} {
		s := &story{now: time.Now()}
		s.nodes, s.probeTime, s.lastTick = func() int { return nodes }, probeTime, s.now
		c.happen(s)
		if got := max(s.left(s.now), 0); got != c.want {
			t.Errorf("%s: the doubt lasts %v, want %v", name, got, c.want)
		}
	}
}
