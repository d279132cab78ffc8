package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// silenceBeforeProbe is a heartbeat and a half.
	silenceBeforeProbe = 3 * time.Second
	syncInterval       = 5 * time.Minute
)

// A Presence is what the master has observed of a node. Its maps are shared and never change.
type Presence struct {
	Status, Reason string
	// Since is when the status last changed. LostEarlier says that it was unhealthy before this master started, and has
	// not been heard since.
	Since       time.Time
	LostEarlier bool
	// Heard is when Heartbeat arrived; zero if none has since the master started.
	Heard     time.Time
	Heartbeat subjects.Heartbeat
	// Services is nil until the node has reported.
	Services map[string]subjects.Observation
	// HeldRoutes are the node's routes that were not in the master's history at the last sync.
	HeldRoutes []subjects.Head
}

// Connected reports whether the node answers commands.
func (p Presence) Connected() bool {
	return p.Status == subjects.NodeHealthy || p.Status == subjects.NodeDegraded
}

// A watcher is the goroutine that looks after one node.
type watcher struct {
	name   string
	wake   chan struct{}
	cancel context.CancelFunc
	done   chan struct{}
	stale  atomic.Bool  // a sync is due
	behind atomic.Bool  // one will be, for the roster's sake
	roster atomic.Value // the version that the node has

	talking  sync.Mutex // held through a sync or refresh, so that reports apply in order
	observed string     // the heartbeat's Observed when Services was read

	mu       sync.Mutex
	presence Presence
}

// Presence returns what is observed of a node.
func (f *Fleet) Presence(node string) Presence {
	if w := f.watcher(node); w != nil {
		return w.snapshot()
	}
	return Presence{Status: subjects.NodeUnknown, Reason: "its agent has never connected"}
}

// Resync has a node synced as soon as it can be.
func (f *Fleet) Resync(node string) {
	if w := f.watcher(node); w != nil {
		w.needSync()
	}
}

func (f *Fleet) watcher(node string) *watcher {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.nodes[node]
}

func (f *Fleet) watch(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.nodes[node] != nil {
		return
	}
	record, _ := f.state.Nodes.Get(node)
	ctx, cancel := context.WithCancel(f.ctx)
	w := &watcher{name: node, wake: make(chan struct{}, 1), cancel: cancel, done: make(chan struct{}),
		presence: Presence{
			Status:      subjects.NodeUnknown,
			Reason:      "not heard from since the master started",
			LostEarlier: record.Status == subjects.NodeUnhealthy,
		}}
	w.stale.Store(true)
	f.nodes[node] = w
	f.watchers.Go(func() {
		defer close(w.done)
		f.look(ctx, w)
	})
}

func (f *Fleet) unwatch(node string) {
	f.mu.Lock()
	w := f.nodes[node]
	delete(f.nodes, node)
	f.mu.Unlock()
	if w != nil {
		w.cancel()
		<-w.done
		f.noteReporter(node, w.snapshot().Services, nil)
	}
}

func (f *Fleet) onHeartbeat(msg *nats.Msg) {
	var beat subjects.Heartbeat
	if w := f.watcher(subjects.Who(msg.Subject)); w != nil && json.Unmarshal(msg.Data, &beat) == nil {
		f.heard(w, beat)
	}
}

func (f *Fleet) heard(w *watcher, beat subjects.Heartbeat) {
	f.state.Saw(beat.Generation)
	w.update(func(p *Presence) { p.Heard, p.Heartbeat, p.LostEarlier = time.Now(), beat, false })
	w.poke()
}

// look acts on each heartbeat of a node, and on their absence.
func (f *Fleet) look(ctx context.Context, w *watcher) {
	synced := time.Now().Add(-rand.N(syncInterval / 2)) // so that they do not all fall due together
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-time.After(w.untilProbe()):
		}
		if time.Since(synced) > syncInterval {
			synced = time.Now()
			w.stale.Store(true)
		}
		if w.isSilent() && f.isLost(ctx, w) {
			w.stale.Store(true)
			f.setStatus(ctx, w, subjects.NodeUnhealthy, "it sends no heartbeat and did not answer a probe")
			continue
		}
		err := f.catchUp(ctx, w)
		switch problem := w.snapshot().Heartbeat.Problem; {
		case subjects.CodeOf(err) == subjects.CodeUnreachable: // the next heartbeat or probe decides
		case err != nil:
			f.setStatus(ctx, w, subjects.NodeDegraded, "sync failed: "+err.Error())
		case problem != "":
			f.setStatus(ctx, w, subjects.NodeDegraded, problem)
		default:
			f.setStatus(ctx, w, subjects.NodeHealthy, "")
		}
	}
}

func (f *Fleet) setStatus(ctx context.Context, w *watcher, status, reason string) {
	if p := w.snapshot(); ctx.Err() != nil || p.Status == status && p.Reason == reason {
		return
	}
	w.update(func(p *Presence) { p.Status, p.Reason, p.Since = status, reason, time.Now() })
	f.mu.Lock()
	close(f.changed)
	f.changed = make(chan struct{})
	f.mu.Unlock()

	f.notify()
	if n, _ := f.state.Nodes.Get(w.name); n.Status == status {
		return // a restarted master does not announce what it has announced
	}
	if err := f.state.Nodes.Update(w.name, func(n *state.Node) error { n.Status = status; return nil }); err != nil {
		f.log.Error("could not record a node's status", "node", w.name, "err", err)
	}
	e := subjects.Event{Kind: subjects.EventNodeUp, Node: w.name, Message: fmt.Sprintf("node %s is %s", w.name, status)}
	switch status {
	case subjects.NodeDegraded:
		e.Kind, e.Severity, e.Message = subjects.EventNodeDegraded, subjects.SeverityWarning, e.Message+": "+reason
	case subjects.NodeUnhealthy:
		e.Kind, e.Severity, e.Message = subjects.EventNodeDown, subjects.SeverityError, e.Message+": "+reason
	}
	f.state.Emit(e)
}

func (w *watcher) untilProbe() time.Duration {
	if p := w.snapshot(); p.Connected() {
		return max(silenceBeforeProbe-time.Since(p.Heard), 0)
	}
	return silenceBeforeProbe
}

func (w *watcher) snapshot() Presence {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.presence
}

func (w *watcher) update(change func(*Presence)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.presence)
}

func (w *watcher) needSync() {
	w.stale.Store(true)
	w.poke()
}

func (w *watcher) poke() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// whileHeard returns a context that also ends once a node's heartbeats have stopped, so that a call to it does not
// delay the probe.
func (f *Fleet) whileHeard(ctx context.Context, node string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	left := func() time.Duration { return silenceBeforeProbe - time.Since(f.Presence(node).Heard) }
	var watch func()
	watch = func() {
		if left() <= 0 {
			cancel(errors.New("its heartbeats have stopped"))
		} else if ctx.Err() == nil {
			time.AfterFunc(left(), watch)
		}
	}
	first := time.AfterFunc(max(left(), time.Second), watch)
	return ctx, func() {
		first.Stop()
		cancel(nil)
	}
}
