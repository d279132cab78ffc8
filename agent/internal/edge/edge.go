// Package edge serves the route entries of a node's assignment: the routes that
// lead to other nodes or to manual backends. An entry is on disk before it takes effect.
package edge

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/secrets"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// How long a node has to link: one that was only just given the route, and any other.
const setupPatience, checkPatience = 15 * time.Second, time.Second

// Config is what the routes need of the node.
type Config struct {
	Dir   string
	Proxy *proxy.Proxy
	Certs *certs.Store
	// Secrets are those of the routes' sign-ins.
	Secrets secrets.Store
	Emit    func(subjects.Event)
}

// Routes are a node's route entries.
type Routes struct {
	cfg Config
	// fetching keeps a secret from being dropped between its arrival and that of its entry.
	fetching sync.RWMutex

	mu      sync.Mutex
	entries map[string]subjects.RouteEntry
	highest uint64 // of the generations
}

// Load serves the routes on disk. Its error is about those that it could not read, and the rest work.
func Load(cfg Config) (*Routes, error) {
	r := &Routes{cfg: cfg, entries: map[string]subjects.RouteEntry{}}
	entries, err := disk.ReadAll(cfg.Dir, func(_ string, e subjects.RouteEntry) error { return check(e) })
	for _, e := range entries {
		r.entries[e.Key()], r.highest = e, max(r.highest, e.Generation)
		r.serve(e)
	}
	return r, err
}

func check(e subjects.RouteEntry) error {
	if err := subjects.CheckOwnFeatures("the route "+e.Label(), subjects.NeedsOf(e).Edge); err != nil {
		return err
	}
	if spec.TakesPort(e.Mode) && e.Hostname == "" {
		return spec.CheckPort(e.Port)
	}
	return errors.Join(spec.CheckRouteHostname(e.Hostname), spec.CheckPort(e.Port), spec.CheckPath(e.Path))
}

// Setup stores a route and returns once it has its certificate and gets through to one of its nodes.
func (r *Routes) Setup(ctx context.Context, e subjects.RouteEntry) (subjects.RouteStatus, error) {
	e.Tombstone = false
	if err := r.Accept(ctx, e); err != nil {
		return subjects.RouteStatus{}, err
	}
	var checked subjects.Checked
	err := r.cfg.Certs.Ensure(ctx, e.CertificateNames())
	if problem := r.status(e).Problem; err == nil && problem != "" {
		err = errors.New(problem)
	}
	if err == nil {
		checked = r.cfg.Proxy.Check(ctx, e.Route, setupPatience)
		if !slices.ContainsFunc(checked.Paths, func(p subjects.Path) bool { return p.Problem == "" }) {
			err = checked.Err()
		}
	}
	if err != nil {
		r.emit(e, subjects.EventEdgeFailed, subjects.SeverityError, fmt.Sprintf("%s is not served: %v", e.Label(), err))
	} else {
		r.emit(e, subjects.EventEdgeReady, subjects.SeverityInfo, e.Label()+" is served")
	}
	status := r.status(e)
	if partly := checked.Err(); err == nil && partly != nil {
		status.Warning = partly.Error()
	}
	if err == nil && status.Warning == "" {
		if trouble := r.cfg.Proxy.TrySignIn(ctx, e.Route); trouble != nil {
			status.Warning = e.Label() + ": " + trouble.Error()
		}
	}
	return status, err
}

// Check tries a route's backends.
func (r *Routes) Check(ctx context.Context, route subjects.Route) (subjects.Checked, error) {
	return r.cfg.Proxy.Check(ctx, route, checkPatience), nil
}

// Remove stores a tombstone.
func (r *Routes) Remove(ctx context.Context, e subjects.RouteEntry) (subjects.Empty, error) {
	e.Tombstone = true
	return subjects.Empty{}, r.Accept(ctx, e)
}

// Accept stores an entry that is not stale, and makes the proxy follow it.
// One whose secret does not come takes effect all the same, and lets nobody in until Retry has got that.
func (r *Routes) Accept(ctx context.Context, e subjects.RouteEntry) error {
	if err := check(e); err != nil {
		return subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	hadSecrets, err := r.fetchAndStore(ctx, e)
	if hadSecrets {
		r.dropSecrets()
	}
	return err
}

// fetchAndStore also reports whether the entry, or the one before it, has secrets.
func (r *Routes) fetchAndStore(ctx context.Context, e subjects.RouteEntry) (hadSecrets bool, err error) {
	r.fetching.RLock()
	defer r.fetching.RUnlock()
	if !e.Tombstone {
		_ = r.cfg.Secrets.FetchFor(ctx, e.Route) // the route's status says that it is missing
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	hadSecrets = e.Secrets != nil || r.entries[e.Key()].Secrets != nil
	return hadSecrets, r.store(e)
}

func (r *Routes) dropSecrets() {
	r.fetching.Lock()
	defer r.fetching.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	var needed []map[string]string
	for _, e := range r.entries {
		if !e.Tombstone && e.Secrets != nil {
			needed = append(needed, e.Secrets)
		}
	}
	r.cfg.Secrets.KeepVersions(needed...)
}

// store is called with mu locked.
func (r *Routes) store(e subjects.RouteEntry) error {
	old, had := r.entries[e.Key()]
	switch {
	case e.Generation == 0 || !e.Follows(old.Stamp):
		return subjects.Errorf(subjects.CodeStale, "generation %d of the route %s is stale: the node has generation %d", e.Generation,
			e.Label(), old.Generation)
	case e.Stamp == old.Stamp:
		r.serve(old)
		return nil
	}
	if err := disk.WriteJSON(filepath.Join(r.cfg.Dir, e.Key()+".json"), e); err != nil {
		return err
	}
	r.entries[e.Key()], r.highest = e, max(r.highest, e.Generation)
	r.serve(e)
	if e.Tombstone && had && !old.Tombstone {
		r.emit(e, subjects.EventEdgeRemoved, subjects.SeverityInfo, e.Label()+" was removed")
	}
	return nil
}

func (r *Routes) serve(e subjects.RouteEntry) {
	owner := "route " + e.Key()
	if e.Tombstone {
		r.cfg.Proxy.Set(owner, nil)
		r.cfg.Certs.Want(owner, nil, certs.Public)
		return
	}
	use := certs.Public
	if e.Internal {
		use = certs.Internal
	}
	r.cfg.Certs.Want(owner, e.CertificateNames(), use)
	r.cfg.Proxy.Set(owner, []proxy.Route{{Route: e.Route, Public: !e.Internal, Secret: r.cfg.Secrets.ValueFor(e.Route)}})
}

// Retry opens the ports that could not be opened before, and with a master to ask gets the secrets that are missing.
func (r *Routes) Retry(ctx context.Context, linked bool) {
	for _, e := range r.troubled() {
		if linked || e.Secrets == nil {
			_ = r.Accept(ctx, e) // it is stale if a newer one has come since
		}
	}
}

func (r *Routes) troubled() (entries []subjects.RouteEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if !e.Tombstone && r.cfg.Proxy.Status(e.Route).Problem != "" {
			entries = append(entries, e)
		}
	}
	return entries
}

// Generation returns the highest of any entry.
func (r *Routes) Generation() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.highest
}

// Heads identifies every entry.
func (r *Routes) Heads() []subjects.Head {
	r.mu.Lock()
	defer r.mu.Unlock()
	var heads []subjects.Head
	for key, e := range r.entries {
		head := subjects.Head{Stamp: e.Stamp, Kind: subjects.KindRoute, Name: key, Tombstone: e.Tombstone}
		if !e.Tombstone {
			head.Route = new(e.Brief())
		}
		heads = append(heads, head)
	}
	return heads
}

// List reports the routes that are served.
func (r *Routes) List() []subjects.RouteStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	var list []subjects.RouteStatus
	for _, e := range r.entries {
		if !e.Tombstone {
			list = append(list, r.status(e))
		}
	}
	return list
}

func (r *Routes) status(e subjects.RouteEntry) subjects.RouteStatus {
	return r.cfg.Certs.Describe(r.cfg.Proxy.Status(e.Route))
}

func (r *Routes) emit(e subjects.RouteEntry, kind string, severity subjects.Severity, message string) {
	data := map[string]string{"hostname": e.Hostname}
	if e.Path != "" {
		data["path"] = e.Path
	}
	r.cfg.Emit(subjects.Event{
		Kind:     kind,
		Severity: severity,
		Service:  e.Service,
		Message:  message,
		Data:     data,
	})
}
