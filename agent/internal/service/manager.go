// Package service runs the service entries of a node's assignment. An entry is
// on disk before anything is done about it, and only a tombstone removes a
// service. Each service has one goroutine, its executor, which alone touches its
// instances. It decides nothing: package plan gives it one action at a time.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/calls"
	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/forward"
	"github.com/metacircular/mcp/agent/internal/images"
	"github.com/metacircular/mcp/agent/internal/logs"
	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/ports"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// rewatchDelay is the pause before watching a runtime again that stopped answering.
const rewatchDelay = time.Second

const collectInterval = 5 * time.Second

// coreWait is the most that other services wait for core ones after a start.
const coreWait = 30 * time.Second

// Config is what services need of the node.
type Config struct {
	Dir   string
	Owner runtime.Owner
	// Engine is nil on a node that runs no containers.
	Engine *engine.Engine
	Images *images.Images
	// SecretsDir keeps what Secret gets from the master.
	SecretsDir string
	Secret     func(ctx context.Context, name, version string) ([]byte, error)
	// Files asks the master for a part of a service's files.
	Files  func(context.Context, subjects.FilesPart) (subjects.FilesPart, error)
	Podman bool
	// Rootless says that the engine has only a user's rights.
	Rootless bool
	// BeforeStart, if set, is called between making a container's network and running its program.
	BeforeStart func(context.Context)
	Names       *names.Book
	Calls       *calls.Helper
	// IsEdge says that the node serves public hostnames to everyone, and so needs no routes for its LAN.
	IsEdge    bool
	Processes runtime.Runtime
	AllowExec bool
	Proxy     *proxy.Proxy
	Certs     *certs.Store
	LogLimits logs.Limits
	Emit      func(subjects.Event)
	// Changed is called when List would give something new.
	Changed func()
	Log     *slog.Logger
}

// A Manager runs a node's services.
type Manager struct {
	cfg          Config
	runtimes     []runtime.Runtime
	ports        ports.Pool
	coreStarting atomic.Bool
	dialers      *forward.Dialers
	trying       sync.Mutex // held while a repository is tried

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu    sync.Mutex
	units map[string]*unit
}

// Load runs the services on disk. Its error is about entries that it could not
// read; their instances are left alone, and the rest run.
func Load(cfg Config) (*Manager, error) {
	m := &Manager{cfg: cfg, runtimes: []runtime.Runtime{cfg.Processes}, units: map[string]*unit{}}
	if cfg.Engine != nil {
		m.runtimes = append(m.runtimes, cfg.Engine)
	}
	m.dialers = &forward.Dialers{Dir: filepath.Join(cfg.Dir, "..", "forward"), Engine: cfg.Engine}
	m.ctx, m.stop = context.WithCancel(context.Background())
	records, err := disk.ReadAll(cfg.Dir, func(name string, r plan.Record) error {
		if name != r.Entry.Service {
			return fmt.Errorf("it is the entry of %q", r.Entry.Service)
		}
		for _, w := range []*subjects.Workload{&r.Entry.Workload, r.Previous, r.Granted} {
			if err := subjects.CheckOwnFeatures(name, cmp.Or(w, new(subjects.Workload)).Needs.Node); err != nil {
				return err
			}
		}
		return plan.CheckEntry(r.Entry)
	})
	err = errors.Join(err, m.loadMarks(records))
	var core []*unit
	m.coreStarting.Store(slices.ContainsFunc(records, plan.Record.IsCore))
	for _, r := range records {
		u := m.unit(r.Entry.Service)
		u.load(r)
		if r.IsCore() {
			core = append(core, u)
		}
	}
	if len(core) > 0 {
		m.tasks.Go(func() { m.awaitCore(core) })
	}
	for _, rt := range m.runtimes {
		m.tasks.Go(func() { m.watch(rt) })
	}
	m.tasks.Go(m.keepSchedules)
	m.tasks.Go(m.expireLogs)
	if cfg.Engine != nil {
		m.tasks.Go(m.collectGarbage)
	}
	return m, err
}

// awaitCore lets the other services start once the core ones are ready, or are not about to be.
func (m *Manager) awaitCore(core []*unit) {
	ctx, cancel := context.WithTimeout(m.ctx, coreWait)
	defer cancel()
	for _, u := range core {
		u.awaitReport(ctx, func(i subjects.Instance) bool {
			return i.State != subjects.StateRunning && i.State != subjects.StateStopped
		})
	}
	m.coreStarting.Store(false)
	for _, u := range m.all() {
		u.poke()
	}
}

// collectGarbage removes the helpers that an earlier agent left, and from then on the images that no entry needs.
func (m *Manager) collectGarbage() {
	for {
		err := m.cfg.Engine.SweepHelpers(m.ctx)
		if err == nil || !bus.Sleep(m.ctx, reviewInterval) {
			break
		}
	}
	for bus.Sleep(m.ctx, collectInterval) {
		m.cfg.Images.Collect(m.ctx, m.recentImages)
	}
}

// AwaitReports waits until the instances of every service have been looked at, or ctx ends.
func (m *Manager) AwaitReports(ctx context.Context) {
	for _, u := range m.all() {
		if _, _, err := m.existing(u.name); err == nil {
			u.awaitReport(ctx, func(subjects.Instance) bool { return false })
		}
	}
}

// AnyRunning reports whether any instance runs.
func (m *Manager) AnyRunning() bool {
	return slices.ContainsFunc(m.all(), func(u *unit) bool {
		return slices.ContainsFunc(u.instances(), func(i subjects.Instance) bool { return i.Started != nil })
	})
}

// Context ends with Close.
func (m *Manager) Context() context.Context { return m.ctx }

// Close stops looking after the services, which go on running.
func (m *Manager) Close() {
	m.stop()
	m.tasks.Wait()
}

// Apply stores an entry and waits for its outcome. Repeating it gives the same outcome.
func (m *Manager) Apply(ctx context.Context, e subjects.ServiceEntry) (subjects.Applied, error) {
	if err := m.Accept(e); err != nil {
		return subjects.Applied{}, err
	}
	applied, err := m.unit(e.Service).await(ctx, e.Stamp)
	if err == nil {
		applied.Published = ports.Published(m.cfg.Owner.Node, &e.Workload)
	}
	return applied, err
}

// Accept stores an entry that is not stale, and has it carried out.
func (m *Manager) Accept(e subjects.ServiceEntry) error {
	if err := plan.CheckEntry(e); err != nil {
		return subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	return m.unit(e.Service).accept(e)
}

// List reports every service that has an entry, or data.
func (m *Manager) List() []subjects.Observation {
	var list []subjects.Observation
	for _, u := range m.all() {
		if o, ok := u.observation(); ok {
			o.Routes = slices.Clone(o.Routes)
			for i, route := range o.Routes { // a certificate changes by itself
				o.Routes[i] = m.cfg.Certs.Describe(route)
			}
			list = append(list, o)
		}
	}
	return list
}

// Pull fetches an image.
func (m *Manager) Pull(ctx context.Context, req subjects.PullRequest) (subjects.PullReply, error) {
	if m.cfg.Engine == nil {
		return subjects.PullReply{}, errNoEngine
	}
	if req.Pinned != nil {
		image, err := m.cfg.Images.Fetch(ctx, *req.Pinned)
		return subjects.PullReply{Image: *req.Pinned, Volumes: image.Volumes}, err
	}
	image, warning, err := m.cfg.Images.Resolve(ctx, req.Image)
	return subjects.PullReply{Image: image.Image, Confirmed: image.Confirmed, Volumes: image.Volumes, Warning: warning}, err
}

// CheckImage asks a registry about a tag.
func (m *Manager) CheckImage(ctx context.Context, q subjects.ImageQuery) (subjects.ImageNews, error) {
	if m.cfg.Engine == nil {
		return subjects.ImageNews{}, errNoEngine
	}
	return m.cfg.Images.Check(ctx, q)
}

func (m *Manager) recentImages() map[string]bool {
	pins := map[string]bool{}
	for _, u := range m.all() {
		_, r, _ := m.existing(u.name)
		for _, c := range slices.Concat(plan.Components(r.Serving()), plan.Components(r.Granted)) {
			pins[c.Workload.Images[c.Name].ID] = true
		}
		for _, pin := range slices.Concat(r.Recent...) {
			pins[pin] = true
		}
	}
	return pins
}

var (
	errNoEngine = errors.New("this node has no container engine")
	errNoExec   = errors.New("this node does not allow plain processes; set allow_exec in its agent's [runtime]")
)

func (m *Manager) unit(name string) *unit {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.units[name] == nil {
		m.units[name] = newUnit(m, name)
	}
	return m.units[name]
}

func (m *Manager) all() []*unit {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.units))
}

// watch wakes a service whose instance has changed, and all of them after a gap in the watching.
func (m *Manager) watch(rt runtime.Runtime) {
	for {
		err := rt.Watch(m.ctx, func(service string) {
			m.mu.Lock()
			defer m.mu.Unlock()
			if u := m.units[service]; u != nil {
				u.poke()
			}
		})
		if !bus.Sleep(m.ctx, rewatchDelay) {
			return
		}
		m.cfg.Log.Debug("watching the runtime again", "err", err)
		for _, u := range m.all() {
			u.poke()
		}
	}
}

// existing returns a service that has an entry.
func (m *Manager) existing(name string) (*unit, plan.Record, error) {
	m.mu.Lock()
	u := m.units[name]
	m.mu.Unlock()
	if u != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.record.Entry.Generation != 0 {
			return u, u.record, nil
		}
	}
	return nil, plan.Record{}, subjects.Errorf(subjects.CodeNotFound, "there is no service %.70s on %s", name, m.cfg.Owner.Node)
}

// Get returns what a service runs.
func (m *Manager) Get(_ context.Context, req subjects.ServiceRequest) (subjects.Workload, error) {
	_, r, err := m.existing(req.Service)
	if err != nil {
		return subjects.Workload{}, err
	}
	if w := r.Serving(); w != nil {
		return *w, nil
	}
	return subjects.Workload{}, subjects.Errorf(subjects.CodeNotFound, "%s is not deployed on %s", req.Service, m.cfg.Owner.Node)
}

// Describe writes a workload for containers that were started by hand.
func (m *Manager) Describe(ctx context.Context, req subjects.AdoptRequest) (subjects.Described, error) {
	if m.cfg.Engine == nil {
		return subjects.Described{}, errNoEngine
	}
	return m.cfg.Engine.Describe(ctx, req.Service, req.Containers)
}

// runtimeOf returns what runs a plain process, or else a container.
func (m *Manager) runtimeOf(process bool) (runtime.Runtime, error) {
	switch {
	case process && !m.cfg.AllowExec:
		return nil, errNoExec
	case process:
		return m.cfg.Processes, nil
	case m.cfg.Engine == nil:
		return nil, errNoEngine
	}
	return m.cfg.Engine, nil
}
