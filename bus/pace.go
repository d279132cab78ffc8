package bus

import "time"

const (
	// relinkDelay, with as much jitter again, separates rounds of dialling.
	relinkDelay, longestSpread = 500 * time.Millisecond, 8 * time.Second
	// linkCost is a little more than a small master needs for each node that links. One that falls behind answers none in time.
	linkCost = 9 * time.Millisecond
	// slowestRound is how many times longer a round may become while the master is behind.
	slowestRound = 4
)

// ReturnTime is the most that a fleet's nodes take to dial a master that was away.
func ReturnTime(nodes int) time.Duration { return (slowestRound + 1) * round(nodes) }

// LongestPause is the most time between two attempts of a node to link, with that of one that fails.
func LongestPause(nodes int) time.Duration {
	return max(longestSpread, slowestRound*round(nodes)) + relinkDelay + linkTimeout
}

// round is the time in which a master can take every node back.
func round(nodes int) time.Duration { return time.Duration(nodes) * linkCost }

// A pace spaces one node's failed attempts to link, so that a whole fleet comes no faster than its master can take it.
type pace struct {
	// random returns a time from 0 to less than its argument.
	random func(time.Duration) time.Duration
	// spread is that of the last wait that was all random; 0 before the first failure.
	spread time.Duration
}

// wait returns the time until the next attempt, after one that took some time to fail.
func (p *pace) wait(took time.Duration, nodes int) time.Duration {
	least := max(relinkDelay, round(nodes))
	switch {
	case took >= AddressTimeout: // the master may be swamped, and quick repeats would keep it so
		p.spread = min(2*max(p.spread, least), max(longestSpread, slowestRound*least))
	case p.spread == least: // it keeps its turn in the round; with a new one each time, nodes would come twice as fast
		return least + p.random(relinkDelay)
	default:
		p.spread = least
	}
	return relinkDelay + p.random(p.spread)
}
