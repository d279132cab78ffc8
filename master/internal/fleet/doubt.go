package fleet

import (
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
)

const (
	// tickInterval is how often the master looks whether it is on time, and slowAfter how late it may be.
	tickInterval, slowAfter = time.Second, time.Second
	// From a stall of dropsLinks on, nodes may have given their links up, and need time to dial again.
	dropsLinks = 3 * time.Second
	// manySilent nodes at once are more likely to be the master's fault, or its network's, than their own.
	manySilent = 10
)

// A doubt is the time in which the master takes no node's silence for its loss.
type doubt struct {
	// nodes returns the size of the fleet, and probeTime is how long a silent node has to answer.
	nodes     func() int
	probeTime time.Duration

	mu       sync.Mutex
	until    time.Time
	lastTick time.Time
	// silent counts the nodes that are neither heard nor given up.
	silent int
	// returned is not nil from when many are silent until none is. It has those that have come back in that time.
	returned map[string]bool
}

// left returns how long the doubt lasts, as far as is known now.
func (d *doubt) left(now time.Time) time.Duration {
	d.tick(now) // after a stall, the caller may be the first to run
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.until.Sub(now)
}

// tick is called every tickInterval, and so finds out when the whole master has stalled.
func (d *doubt) tick(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wasLateLocked(now, now.Sub(d.lastTick)-tickInterval)
	d.lastTick = now
}

// wasLate notes how far behind some part of the master has been.
func (d *doubt) wasLate(now time.Time, by time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wasLateLocked(now, by)
}

func (d *doubt) wasLateLocked(now time.Time, by time.Duration) {
	switch {
	case by >= dropsLinks:
		d.awaitReturnsLocked(now)
	case by >= slowAfter:
		d.extendLocked(now.Add(d.probeTime))
	}
}

// turnedAway notes when the hub was last too busy to take a node.
func (d *doubt) turnedAway(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.awaitReturnsLocked(at)
}

// fellSilent must be followed by settled.
func (d *doubt) fellSilent(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.silent++
	if d.silent >= manySilent && d.returned == nil {
		d.returned = map[string]bool{}
		d.awaitReturnsLocked(now)
	}
}

// settled notes that a silent node has been heard, or given up. While nodes come back, the others may be about to.
// Each counts once, so that one which comes and goes does not hide the loss of others for ever.
func (d *doubt) settled(now time.Time, node string, heard bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.silent--
	if d.silent == 0 {
		d.returned = nil
	}
	if heard && d.returned != nil && !d.returned[node] {
		d.returned[node] = true
		d.awaitReturnsLocked(now)
	}
}

func (d *doubt) awaitReturnsLocked(from time.Time) {
	d.extendLocked(from.Add(bus.LongestPause(d.nodes())))
}

func (d *doubt) extendLocked(until time.Time) {
	if until.After(d.until) {
		d.until = until
	}
}
