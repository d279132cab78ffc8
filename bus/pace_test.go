package bus

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// arrivals returns when each node first dials a master that is back after a time, in which every attempt took so long to fail.
func arrivals(nodes int, away, took time.Duration) (after []time.Duration) {
	seeded := rand.New(rand.NewPCG(1, 2))
	for range nodes {
		p, now := pace{random: func(d time.Duration) time.Duration { return time.Duration(seeded.Int64N(int64(d))) }}, time.Duration(0)
		for now < away {
			now += took + p.wait(took, nodes)
		}
		after = append(after, now-away)
	}
	slices.Sort(after)
	return after
}

func TestAFleetReturnsNoFasterThanItsMasterCanTakeIt(t *testing.T) {
	const nodes = 1000
	for _, away := range []time.Duration{time.Second, 5 * time.Second, 12 * time.Second, time.Minute} {
		for took, within := range map[time.Duration]time.Duration{0: round(nodes) + relinkDelay, AddressTimeout: ReturnTime(nodes)} {
			var done, longestQueue time.Duration
			after := arrivals(nodes, away, took)
			for _, at := range after {
				done = max(done, at) + linkCost
				longestQueue = max(longestQueue, done-at)
			}
			if last := after[nodes-1]; longestQueue > time.Second || last > within {
				t.Errorf("away for %v, failing in %v: a node queues for %v, and the last comes after %v", away, took, longestQueue, last)
			}
		}
	}
}

func TestASmallFleetReturnsWithinASecond(t *testing.T) {
	if last := slices.Max(arrivals(16, time.Minute, 0)); last > time.Second {
		t.Errorf("the last node comes after %v", last)
	}
}
