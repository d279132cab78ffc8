package service

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/bundles"
	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/data"
	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/hostpath"
	"github.com/metacircular/mcp/agent/internal/logs"
	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/secrets"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// reviewInterval spaces the looks that make up for any event that was missed.
const reviewInterval = 30 * time.Second

// A unit is one service on this node.
type unit struct {
	name    string
	node    *Manager
	cfg     *Config
	secrets secrets.Store
	files   bundles.Store
	paths   hostpath.Paths
	logs    *logs.Service
	data    *data.Keeper
	offsite *offsiteTurn

	launch  func() // starts the executor, once
	wake    chan struct{}
	errands chan func(*executor) // to be done while the executor waits
	// jobHolders counts the snapshots and moves that keep jobs from beginning.
	jobHolders atomic.Int32

	mu        sync.Mutex
	record    plan.Record
	refused   subjects.Stamp // of the last entry that could not be stored
	interrupt context.CancelFunc
	report    subjects.Observation
	attended  map[string]context.CancelCauseFunc // ends a run for mcp run, by its id
	frozen    bool                               // a snapshot has instances paused or stopped
	stuck     error                              // why the last attempt at the entry came to no outcome
	reported  chan struct{}                      // closed and replaced with each report
}

func newUnit(m *Manager, name string) *unit {
	cfg := &m.cfg
	u := &unit{
		name: name, node: m, cfg: cfg,
		wake: make(chan struct{}, 1), errands: make(chan func(*executor)), interrupt: func() {}, reported: make(chan struct{}),
	}
	u.secrets = secrets.Store{Dir: filepath.Join(cfg.SecretsDir, name), Get: cfg.Secret}
	u.files = bundles.Store{Service: name, Dir: filepath.Join(cfg.Dir, "..", "files", name), Get: cfg.Files}
	u.attended = map[string]context.CancelCauseFunc{}
	u.paths = hostpath.Paths{
		Service: name, Node: cfg.Owner.Node, File: filepath.Join(cfg.Dir, "..", "created", name+".json"),
		Engine: cfg.Engine, Rootless: cfg.Rootless,
	}
	u.data, u.offsite = m.newKeeper(name), newOffsiteTurn(cfg, name)
	u.logs = &logs.Service{
		Name: name, Dir: filepath.Join(cfg.logsDir(), name), Limits: cfg.LogLimits,
		Runtimes: m.runtimes, Secrets: u.secrets, Changes: u.changes, Log: cfg.Log,
	}
	u.launch = sync.OnceFunc(func() { m.tasks.Go(newExecutor(u).run) })
	return u
}

// load starts the unit from its file.
func (u *unit) load(r plan.Record) {
	u.mu.Lock()
	defer u.mu.Unlock()
	// Requests wait until the instances have been looked at.
	u.cfg.Proxy.Set(u.owner(), u.proxyRoutes(plan.NewService(r).Targets(), nil))
	u.take(r)
}

// accept stores an entry, and interrupts the work on an older one.
func (u *unit) accept(e subjects.ServiceEntry) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	next, err := u.record.Accept(e)
	if err != nil {
		return err
	}
	err = u.data.Hear(e.Data)
	if e.Stamp == u.record.Entry.Stamp {
		return err
	}
	if err == nil {
		next.Sealed = u.data.IsUncommitted()
		err = u.store(next)
	}
	if err != nil {
		err = fmt.Errorf("%s cannot store the change, and leaves %s as it is: %w", u.cfg.Owner.Node, u.name, err)
		if u.refused != e.Stamp { // the master offers it again with each heartbeat
			u.refused = e.Stamp
			u.cfg.Emit(subjects.Event{
				Kind: subjects.EventAgentProblem, Severity: subjects.SeverityError, Service: u.name, Message: err.Error(),
			})
		}
		return err
	}
	if e.Tombstone {
		u.offsite.interrupt()
		for _, end := range u.attended {
			end(errServiceLeft)
		}
	}
	u.interrupt()
	u.poke()
	return nil
}

// amend replaces the record with one of the same entry, unless a newer entry has come.
func (u *unit) amend(r plan.Record) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if r.Entry.Stamp != u.record.Entry.Stamp {
		return plan.ErrSuperseded
	}
	return u.store(r)
}

// store and take are called with mu locked.
func (u *unit) store(r plan.Record) error {
	if err := disk.WriteJSON(filepath.Join(u.cfg.Dir, u.name+".json"), r); err != nil {
		return err
	}
	u.take(r)
	return nil
}

func (u *unit) take(r plan.Record) {
	u.record = r
	u.noteRevision(r)
	for id, marks := range r.Adopted {
		if u.cfg.Engine != nil {
			u.cfg.Engine.Adopt(id, marks)
		}
	}
	u.cfg.Certs.Want(u.owner(), r.CertificateNames(), certs.Internal)
	if !u.cfg.IsEdge {
		u.cfg.Certs.Want(u.owner()+" on the LAN", r.LANCertificateNames(), certs.LAN)
	}
	u.cfg.Changed()
	u.launch()
}

// await returns the outcome of the entry with a stamp, once routes and reports show it.
func (u *unit) await(ctx context.Context, stamp subjects.Stamp) (subjects.Applied, error) {
	u.mu.Lock()
	pins := u.record.Entry.Images
	u.mu.Unlock()
	defer u.cfg.Images.Follow(pins, func(text string) { bus.ReportProgress(ctx, text) })()
	for {
		u.mu.Lock()
		applied, done, err := u.record.Answer(stamp, u.report, u.stuck)
		changed, awaited := u.reported, u.record.AwaitedJob()
		u.mu.Unlock()
		if done {
			return applied, err
		}
		select {
		case <-changed:
		case <-u.tellOf(ctx, awaited):
		case <-ctx.Done():
			return subjects.Applied{}, subjects.Errorf(subjects.CodeUnreachable, "the agent is stopping")
		}
	}
}

// runErrand has the executor do something the next time that it waits, and returns how that went.
func (u *unit) runErrand(ctx context.Context, errand func(*executor) error) error {
	done := make(chan error, 1)
	select {
	case u.errands <- func(e *executor) { done <- errand(e) }:
		return <-done
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitReport waits for a report in which no instance is awaited or frozen, or for ctx to end.
func (u *unit) awaitReport(ctx context.Context, awaited func(subjects.Instance) bool) {
	for ctx.Err() == nil {
		u.mu.Lock()
		report, frozen, changed := u.report, u.frozen, u.reported
		u.mu.Unlock()
		if report.Generation != 0 && !frozen && !slices.ContainsFunc(report.Instances, awaited) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (u *unit) setReport(report subjects.Observation, stuck error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !reflect.DeepEqual(report, u.report) {
		defer u.cfg.Changed()
	}
	u.report, u.stuck = report, stuck
	close(u.reported)
	u.reported = make(chan struct{})
}

// observation returns the last report, under the head of the entry that is on disk.
func (u *unit) observation() (subjects.Observation, bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	o, ok := u.record.Observation(u.name, u.report, u.data.Report())
	o.Offsite, o.KeptLogs = u.offsite.observed(), u.logs.HasKept()
	return o, ok
}

func (u *unit) instances() []subjects.Instance {
	o, _ := u.observation()
	return o.Instances
}

func (u *unit) changes() (undeployed bool, changed <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.report.Tombstone && u.report.Settled && u.record.Entry.Tombstone, u.reported
}

func (u *unit) owner() string { return "service " + u.name }

func (u *unit) poke() {
	select {
	case u.wake <- struct{}{}:
	default:
	}
}
