package proxy

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// An Instance counts the traffic to one run of an instance, so that it can be drained.
type Instance struct {
	transports sync.Map // by dialect
	// gone is set when it is found not to listen, which may be before the engine reports its end.
	gone atomic.Bool

	mu       sync.Mutex
	leases   map[*lease]struct{}
	draining bool
	released chan struct{}
}

// NewInstance returns an Instance that takes traffic.
func NewInstance() *Instance {
	return &Instance{leases: map[*lease]struct{}{}, released: make(chan struct{}, 1)}
}

// A lease is one request or connection in progress.
type lease struct {
	instance *Instance
	// stream marks one with no natural end, such as a WebSocket.
	stream atomic.Bool
}

// lease returns nil if there is no instance or it is draining.
func (i *Instance) lease() *lease {
	if i == nil {
		return nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.draining {
		return nil
	}
	l := &lease{instance: i}
	i.leases[l] = struct{}{}
	return l
}

func (l *lease) release() {
	if l == nil {
		return
	}
	i := l.instance
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.leases, l)
	select {
	case i.released <- struct{}{}:
	default:
	}
}

// Drain stops new traffic for good, and waits for what is in progress: for
// requests until ctx ends, and for streams for streamGrace at most.
func (i *Instance) Drain(ctx context.Context, streamGrace time.Duration) {
	defer i.closeTransports()
	i.mu.Lock()
	i.draining = true
	i.mu.Unlock()
	grace := time.After(streamGrace)
	for i.busy(grace != nil) {
		select {
		case <-i.released:
		case <-grace:
			grace = nil
		case <-ctx.Done():
			return
		}
	}
}

// AwaitRequests waits for those in progress, or until ctx ends. It is for an instance that no route leads to just now.
func (i *Instance) AwaitRequests(ctx context.Context) {
	for i.busy(false) {
		select {
		case <-i.released:
		case <-ctx.Done():
			return
		}
	}
}

func (i *Instance) busy(countStreams bool) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	for l := range i.leases {
		if countStreams || !l.stream.Load() {
			return true
		}
	}
	return false
}
