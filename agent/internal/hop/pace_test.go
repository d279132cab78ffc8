package hop

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/metacircular/mcp/bus"
)

// A slowEdge does one handshake after another, even for a node that has given up on it.
type slowEdge struct {
	line, work time.Duration

	mu        sync.Mutex
	busyUntil time.Time
}

func (e *slowEdge) handshake() (took time.Duration, succeeded bool) {
	e.mu.Lock()
	queue := max(time.Until(e.busyUntil), 0) + e.work
	e.busyUntil = time.Now().Add(queue)
	e.mu.Unlock()
	took = min(queue+e.line, bus.AddressTimeout)
	time.Sleep(took)
	return took, took < bus.AddressTimeout
}

func TestSparesComeAtThePaceThatTheEdgeCanKeep(t *testing.T) {
	for name, c := range map[string]struct{ line, work, within time.Duration }{
		"a long line":             {line: 400 * time.Millisecond, work: time.Millisecond, within: 2500 * time.Millisecond},
		"a satellite":             {line: 2400 * time.Millisecond, work: time.Millisecond, within: 15 * time.Second},
		"a busy edge":             {line: time.Millisecond, work: 250 * time.Millisecond, within: 17 * time.Second},
		"a busy edge, a long way": {line: 400 * time.Millisecond, work: 500 * time.Millisecond, within: 33 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // whose clock is not the real one
				edge, p, began := &slowEdge{line: c.line, work: c.work}, newPace(), time.Now()
				var spares sync.WaitGroup
				for range manySpares {
					spares.Go(func() {
						p.begin(t.Context())
						took, succeeded := edge.handshake()
						p.end(took, succeeded)
						if !succeeded {
							t.Error("a handshake ran out of time")
						}
					})
				}
				spares.Wait()
				if took := time.Since(began); took > c.within {
					t.Errorf("they took %v, want at most %v", took, c.within)
				}
			})
		})
	}
}

func TestFailuresLeaveFewTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPace()
		p.limit = mostAtOnce
		for range 10 {
			p.begin(t.Context())
			p.end(bus.AddressTimeout, false)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		turns := 0
		for p.begin(ctx) {
			turns++
		}
		if turns != fewestAtOnce {
			t.Errorf("there were %d turns, want %d", turns, fewestAtOnce)
		}
	})
}
