package service

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// expiryInterval spaces the looks for logs that have grown too old.
const expiryInterval = time.Hour

func (cfg *Config) logsDir() string { return filepath.Join(cfg.Dir, "..", "logs") }

// Logs accepts a stream of a service's log lines: those stored, in order of time, and then new ones.
func (m *Manager) Logs(ctx context.Context, req subjects.LogsRequest) (none subjects.Empty, err error) {
	u, r, err := m.existing(req.Service)
	if err != nil {
		return none, err
	}
	if _, err := req.Pattern(); err != nil {
		return none, err
	}
	def := cmp.Or(r.Serving(), &r.Entry.Workload).Definition
	isKnown := req.Component == "" || def != nil && def.Component(req.Component) != nil || u.logs.HasKeptOf(req.Component)
	if !isKnown && def != nil {
		return none, subjects.Errorf(subjects.CodeNotFound, "%s has no component %.70q", req.Service, req.Component)
	}
	return none, bus.AcceptStream(ctx, m.cfg.Owner.Node, req.StreamRequest, func(ctx context.Context, s *bus.Stream) (int, error) {
		return 0, u.logs.Send(ctx, req, s.Send)
	})
}

// PurgeLogs deletes the logs of a service that has left the node.
func (m *Manager) PurgeLogs(_ context.Context, req subjects.ServiceRequest) (none subjects.Empty, err error) {
	u, r, err := m.existing(req.Service)
	if err != nil {
		return none, err
	}
	if !r.IsStopped() {
		return none, subjects.Errorf(subjects.CodeRefused, "%s has not finished undeploying it", m.cfg.Owner.Node)
	}
	defer m.cfg.Changed()
	return none, u.logs.Purge()
}

// expireLogs goes by the folders, since the node may have lost the entry of a service.
func (m *Manager) expireLogs() {
	for ok := true; ok; ok = bus.Sleep(m.ctx, max(min(m.cfg.LogLimits.MaxAge/4, expiryInterval), time.Second)) {
		folders, _ := os.ReadDir(m.cfg.logsDir()) // there is none until the first deploy
		for _, folder := range folders {
			if spec.CheckName(folder.Name()) == nil {
				m.unit(folder.Name()).expireLogs()
			}
		}
	}
}

func (u *unit) expireLogs() {
	had := u.logs.HasKept()
	if err := u.logs.Expire(time.Now()); err != nil {
		u.cfg.Log.Warn("could not delete old logs", "service", u.name, "err", err)
	}
	if u.logs.HasKept() != had {
		u.cfg.Changed()
	}
}

// noteRevision tells the logs which revision the node is running, or trying.
func (u *unit) noteRevision(r plan.Record) {
	components := r.LatestComponents()
	if len(components) == 0 {
		return
	}
	var hashes []string
	for _, c := range components {
		hashes = append(hashes, c.Hash)
	}
	if err := u.logs.NoteRevision(components[0].Workload.Revision, hashes, time.Now()); err != nil {
		u.cfg.Log.Warn("could not note the revision for the logs", "service", u.name, "err", err)
	}
}

// removeInstance keeps an instance's log first. A log that cannot be kept, as on a full disk, does not hold up the removal.
func (u *unit) removeInstance(ctx context.Context, rt runtime.Runtime, inst runtime.Instance) error {
	err := u.logs.Keep(ctx, rt, inst)
	if ctx.Err() != nil { // the next try keeps all of it
		return ctx.Err()
	}
	if err != nil {
		u.cfg.Emit(subjects.Event{
			Kind: subjects.EventAgentProblem, Severity: subjects.SeverityWarning, Service: u.name,
			Message: "could not keep the whole log of " + u.name + "/" + inst.Component + ": " + err.Error(),
		})
	}
	u.cfg.Changed()
	return rt.Remove(ctx, inst.ID)
}
