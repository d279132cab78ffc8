package hop

import (
	"context"
	"sync"
	"time"
)

const (
	// A tunnel has between fewestAtOnce and mostAtOnce handshakes under way, and firstAtOnce when it is new.
	fewestAtOnce, firstAtOnce, mostAtOnce = 2, 4, 32
	// queued is how much longer than the fastest one a handshake takes when it has waited for others.
	queued = 300 * time.Millisecond
)

// A pace limits a tunnel's handshakes to what both ends can do. A long line needs many at once. But on a busy
// machine many would share the processor until each has run out of time, and none would ever finish.
type pace struct {
	mu           sync.Mutex
	limit, under int
	fastest      time.Duration
	// room wakes one waiter, which wakes the next if there is still room.
	room chan struct{}
}

func newPace() *pace { return &pace{limit: firstAtOnce, room: make(chan struct{}, 1)} }

// begin waits for a turn, and reports whether it got one before ctx ended.
func (p *pace) begin(ctx context.Context) bool {
	for ctx.Err() == nil {
		if p.takeTurn() {
			return true
		}
		select {
		case <-p.room:
		case <-ctx.Done():
		}
	}
	return false
}

func (p *pace) takeTurn() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.under >= p.limit {
		return false
	}
	p.under++
	if p.under < p.limit {
		poke(p.room)
	}
	return true
}

// end gives a turn back, and learns from how its handshake went.
func (p *pace) end(took time.Duration, succeeded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if succeeded && (p.fastest == 0 || took < p.fastest) {
		p.fastest = took
	}
	switch {
	case !succeeded:
		p.limit = max(p.limit/2, fewestAtOnce)
	case took > p.fastest+queued:
		p.limit = max(p.limit-1, fewestAtOnce)
	case 2*p.under >= p.limit: // fewer show nothing about what the ends can do
		p.limit = min(p.limit+1, mostAtOnce)
	}
	p.under--
	poke(p.room)
}
