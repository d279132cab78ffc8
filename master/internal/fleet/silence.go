package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

const (
	probeInterval = 500 * time.Millisecond
	// heartbeatBacklog is more than wait to be read while the master keeps up.
	heartbeatBacklog = 100
)

func (w *watcher) isSilent() bool { return time.Since(w.snapshot().Heard) >= silenceBeforeProbe }

// isLost waits until a silent node is heard, or has left a probe unanswered while the master was in no doubt of itself.
func (f *Fleet) isLost(ctx context.Context, w *watcher) (lost bool) {
	if w.snapshot().Status == subjects.NodeUnhealthy {
		return !f.probe(ctx, w)
	}
	f.doubt.fellSilent(time.Now())
	defer func() { f.doubt.settled(time.Now(), w.name, !lost) }()
	for ctx.Err() == nil {
		// Probes would only add to the load of a master that is behind.
		if left := f.doubt.left(time.Now()); left > f.cfg.ProbeTimeout {
			if w.awaitHeartbeat(ctx, left-f.cfg.ProbeTimeout) {
				return false
			}
			continue
		}
		if f.probe(ctx, w) {
			return false
		}
		f.examineSelf()
		if f.doubt.left(time.Now()) <= 0 {
			return w.isSilent()
		}
	}
	return true
}

// examineSelf looks for a delay anywhere on a heartbeat's way through the master.
func (f *Fleet) examineSelf() {
	lag := f.hub.Lag()
	if waiting, _, _ := f.heartbeats.Pending(); waiting > heartbeatBacklog {
		lag = max(lag, slowAfter)
	}
	f.doubt.wasLate(time.Now(), lag)
	f.doubt.turnedAway(f.hub.LastBusy())
}

// probe asks until the node answers or sends a heartbeat, or the time is up.
func (f *Fleet) probe(ctx context.Context, w *watcher) bool {
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	asking.Go(func() {
		for ok := true; ok; ok = bus.Sleep(ctx, probeInterval) {
			if beat, err := bus.Request(ctx, f.hub.Conn, subjects.HealthCheck, w.name, subjects.Empty{}); err == nil {
				f.heard(w, beat)
				return
			}
		}
	})
	return w.awaitHeartbeat(ctx, f.cfg.ProbeTimeout)
}

func (w *watcher) awaitHeartbeat(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for w.isSilent() {
		select {
		case <-w.wake:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
