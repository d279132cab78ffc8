// Package updates finds the images that are out of date, and deploys moved tags for the services that ask for it.
// Nodes ask the registries, since they are the ones that can reach them. Nothing is asked unless an operator has chosen so.
package updates

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/rollout"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// checksAtOnce bounds the services whose images are being asked about.
const checksAtOnce = 4

// Updates are those of one cluster.
type Updates struct {
	State       *state.State
	Fleet       *fleet.Fleet
	Planner     *plan.Fleet
	Coordinator *rollout.Coordinator
	// Interval spaces the checks of each service that nobody asks for. With 0 there are none.
	Interval time.Duration
	Log      *slog.Logger

	recording sync.Mutex // held from the reading of a record until its events are out and it is written
}

// Check looks at the images of one service, or of all.
func (u *Updates) Check(ctx context.Context, req subjects.ServiceRequest) (none subjects.Empty, err error) {
	u.Fleet.AwaitReports(ctx)
	if req.Service == "" {
		return none, u.checkAll(ctx, u.State.Services.All())
	}
	record, _ := u.State.Services.Get(req.Service)
	if record.Running() == nil {
		return none, subjects.Errorf(subjects.CodeNotFound, "%.70s is not deployed; see mcp list", req.Service)
	}
	return none, u.checkAll(ctx, []state.Service{record})
}

// List lists what was last found of the images that still run.
func (u *Updates) List(_ context.Context, req subjects.PageRequest) (subjects.Page[subjects.ImageStatus], error) {
	var rows []subjects.ImageStatus
	for _, check := range u.State.ImageChecks.All() {
		record, _ := u.State.Services.Get(check.Service)
		rows = append(rows, stillTrue(check.Rows, record.Running().Load())...)
	}
	return bus.PageOf(rows, func(s subjects.ImageStatus) string { return s.Service }, req), nil
}

// stillTrue drops what a deploy has outdated since the check. A tag that was deployed again still has its newer versions.
func stillTrue(rows []subjects.ImageStatus, running *subjects.Workload) (kept []subjects.ImageStatus) {
	if running == nil {
		return nil
	}
	for _, row := range rows {
		if c := running.Definition.Component(row.Component); c == nil || c.Image != row.Image {
			continue
		}
		if now := running.Images[row.Component].Short(); now != row.Running {
			row.Running, row.Moved, row.Held = now, "", ""
		}
		row.Auto = running.Definition.Update.Auto
		kept = append(kept, row)
	}
	return kept
}

// Preview adds to a deploy's plan the tags that it would find moved.
func (u *Updates) Preview(ctx context.Context, req subjects.DeployRequest, p subjects.Plan) subjects.Plan {
	p.Images = []subjects.ImageStatus{}
	record, _ := u.State.Services.Get(req.Definition.Name)
	running := record.Running()
	if running == nil || req.KeepImages {
		return p
	}
	r := u.newRound(false)
	for _, c := range req.Definition.Components {
		old := running.Definition.Component(c.Name)
		if old == nil || old.Image != c.Image || !c.FollowsTag() || req.Component != "" && req.Component != c.Name {
			continue
		}
		row := r.check(ctx, running, c)
		if row.Moved != "" {
			p.Action = subjects.ActionUpdate
		}
		p.Images = append(p.Images, row)
	}
	return p
}

func (u *Updates) checkAll(ctx context.Context, services []state.Service) error {
	r := u.newRound(true)
	var checking errgroup.Group
	checking.SetLimit(checksAtOnce)
	for _, s := range services {
		if running := s.Running(); running != nil {
			checking.Go(func() error {
				_, err := r.checkService(ctx, running)
				return err
			})
		}
	}
	return checking.Wait()
}

// A round asks once about an image that several components have.
type round struct {
	*Updates
	versions bool
	answers  sync.Map // of subjects.ImageQuery to func() (subjects.ImageNews, error)
}

func (u *Updates) newRound(versions bool) *round { return &round{Updates: u, versions: versions} }

// checkService stores and announces what it finds.
func (r *round) checkService(ctx context.Context, t *state.Target) (rows []subjects.ImageStatus, err error) {
	for _, c := range t.Definition.Components {
		if !c.IsProcess() {
			rows = append(rows, r.check(ctx, t, c))
		}
	}
	if ctx.Err() != nil { // the registries are not at fault
		return nil, ctx.Err()
	}
	if err := r.markHeld(ctx, t, rows); err != nil {
		return nil, err
	}
	return rows, r.record(t.Definition.Name, rows)
}

func (r *round) check(ctx context.Context, t *state.Target, c spec.Component) subjects.ImageStatus {
	q := subjects.ImageQuery{Image: c.Image, Pinned: t.Images[c.Name], Versions: r.versions}
	row := subjects.ImageStatus{
		Service: t.Definition.Name, Component: c.Name, Image: c.Image, Running: q.Pinned.Short(), Checked: time.Now().UTC(),
	}
	if pushed, ok := r.State.Pushed(c.Image); ok {
		if pushed.ID != q.Pinned.ID {
			row.Moved = pushed.ID
		}
		return row
	}
	answer, _ := r.answers.LoadOrStore(q, sync.OnceValues(func() (subjects.ImageNews, error) {
		return fleet.Call(ctx, r.Fleet, subjects.ImageCheck, r.nodeOf(t), q)
	}))
	var err error
	row.ImageNews, err = answer.(func() (subjects.ImageNews, error))()
	if err != nil {
		row.Problem = err.Error()
	}
	return row
}

// nodeOf returns the first of a target's nodes that is connected, or else its first.
func (u *Updates) nodeOf(t *state.Target) string {
	return t.Nodes[max(slices.IndexFunc(t.Nodes, func(node string) bool { return u.Fleet.Presence(node).Connected() }), 0)]
}

// markHeld says which moved tags a service's schedule must not deploy.
func (u *Updates) markHeld(ctx context.Context, t *state.Target, rows []subjects.ImageStatus) error {
	if t.Definition.Update.Auto == "" || !slices.ContainsFunc(rows, func(row subjects.ImageStatus) bool { return row.Moved != "" }) {
		return nil
	}
	record, _ := u.State.Services.Get(t.Definition.Name)
	history, err := u.State.History(ctx, record)
	if err != nil {
		return err
	}
	for i, row := range rows {
		if row.Moved != "" {
			rows[i].Held = plan.Rejected(history, row.Component, row.Moved)
		}
	}
	return nil
}

// record emits before it writes, so that a crash repeats an event and loses none.
func (u *Updates) record(service string, rows []subjects.ImageStatus) error {
	u.recording.Lock()
	defer u.recording.Unlock()
	check, _ := u.State.ImageChecks.Get(state.ImageCheckKey(service))
	events, announced := news(check, rows)
	for _, e := range events {
		u.State.Emit(e)
	}
	check.Service, check.Time, check.Rows, check.Announced = service, time.Now().UTC(), rows, announced
	return u.State.ImageChecks.Put(state.ImageCheckKey(service), check)
}
