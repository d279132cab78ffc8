package service

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/offsite"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// scheduledAtOnce bounds the scheduled snapshots that are under way, since they share the node's line and memory.
// It is more than one so that a first snapshot, which may take days, holds up no other service's.
const scheduledAtOnce = 2

// keepSchedules takes the off-site snapshots that are due, the one that has waited longest first.
func (m *Manager) keepSchedules() {
	slots := make(chan struct{}, scheduledAtOnce)
	for bus.Sleep(m.ctx, m.schedulePause()) {
		due := slices.DeleteFunc(m.all(), func(u *unit) bool { return u.dueSnapshot() == nil })
		slices.SortFunc(due, func(a, b *unit) int { return a.offsite.history().Tried.Compare(b.offsite.history().Tried) })
		for _, u := range due {
			if len(slots) == cap(slots) || !u.offsite.isFree() {
				continue
			}
			slots <- struct{}{}
			m.tasks.Go(func() {
				defer func() { <-slots }()
				u.takeScheduled()
			})
		}
	}
}

// schedulePause lets a node sleep longer while none of its services has an off-site schedule.
func (m *Manager) schedulePause() time.Duration {
	for _, u := range m.all() {
		if u.scheduled() != nil {
			return time.Second
		}
	}
	return 10 * time.Second
}

func (u *unit) takeScheduled() {
	ctx, end, err := u.offsite.begin(u.node.ctx)
	if err != nil {
		return
	}
	defer end()
	if req := u.dueSnapshot(); req != nil { // the turn before may have been a snapshot
		u.takeOffsite(ctx, *req, func(subjects.TakeReply, error) {}) // its events say how it went
	}
}

// scheduled returns the workload whose off-site schedule this node keeps, or nil.
func (u *unit) scheduled() *subjects.Workload {
	u.mu.Lock()
	r := u.record
	u.mu.Unlock()
	if !r.KeepsSchedule() || r.Serving().Definition.Snapshot.Repository == "" {
		return nil
	}
	return r.Serving()
}

// dueSnapshot returns the request for one, or nil if it is not time.
func (u *unit) dueSnapshot() *subjects.TakeRequest {
	w := u.scheduled()
	if w == nil {
		return nil
	}
	data := u.data.Report().Data
	if data == nil {
		return nil
	}
	snapshot, now := w.Definition.Snapshot, time.Now()
	h := u.offsite.update(func(h offsite.History) offsite.History { return h.For(snapshot.Repository, *data, now) })
	if !h.IsDue(snapshot, now) {
		return nil
	}
	return &subjects.TakeRequest{Workload: *w, Data: *data}
}

// An offsiteTurn lets one helper at a time work for a service, and has the history of its snapshots.
type offsiteTurn struct {
	file    string
	changed func()
	log     *slog.Logger
	turn    chan struct{}

	mu     sync.Mutex
	kept   offsite.History
	cancel context.CancelCauseFunc
	// watchers are the contexts of the work that has the turn, and of any that waits for it.
	watchers map[context.Context]bool
}

func newOffsiteTurn(cfg *Config, service string) *offsiteTurn {
	t := &offsiteTurn{file: filepath.Join(cfg.Dir, "..", "offsite", service+".json"), changed: cfg.Changed, log: cfg.Log,
		turn: make(chan struct{}, 1), cancel: func(error) {}, watchers: map[context.Context]bool{}}
	if err := disk.ReadJSON(t.file, &t.kept); err != nil && !errors.Is(err, os.ErrNotExist) {
		cfg.Log.Warn("the schedule of snapshots begins anew", "service", service, "err", err)
	}
	return t
}

func (t *offsiteTurn) isFree() bool { return len(t.turn) == 0 }

// begin waits for the turn, and meanwhile shows the progress of the work that has it.
func (t *offsiteTurn) begin(ctx context.Context) (_ context.Context, end func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	t.mu.Lock()
	t.watchers[ctx] = true
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.watchers, ctx)
		cancel(nil)
	}
	select {
	case t.turn <- struct{}{}:
	case <-ctx.Done():
		leave()
		return nil, nil, context.Cause(ctx)
	}
	t.mu.Lock()
	t.cancel = cancel
	t.mu.Unlock()
	return ctx, func() {
		leave()
		<-t.turn
	}, nil
}

// interrupt ends the work that has the turn.
func (t *offsiteTurn) interrupt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel(errServiceLeft)
}

func (t *offsiteTurn) report(text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ctx := range t.watchers {
		bus.ReportProgress(ctx, text)
	}
}

func (t *offsiteTurn) history() offsite.History {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.kept
}

// update stores a change to the history, if it is one. A disk that is full costs only an early snapshot after a restart.
func (t *offsiteTurn) update(change func(offsite.History) offsite.History) offsite.History {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := change(t.kept)
	if reflect.DeepEqual(next, t.kept) {
		return next
	}
	t.kept = next
	if err := disk.WriteJSON(t.file, next); err != nil {
		t.log.Warn("could not store the history of snapshots", "err", err)
	}
	t.changed()
	return next
}

// observed returns nil until a snapshot has been tried.
func (t *offsiteTurn) observed() *subjects.OffsiteReport {
	report := t.history().OffsiteReport
	if report.Last == "" && report.Failure == "" && len(report.Void) == 0 {
		return nil
	}
	return &report
}
