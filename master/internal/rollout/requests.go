package rollout

import (
	"context"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Deploy carries out a request that has been checked. It calls first once the service has its turn. The caller has called AwaitEarlier.
func (c *Coordinator) Deploy(ctx context.Context, req subjects.DeployRequest, first func() error) (subjects.Result, error) {
	return c.changeAs(ctx, bus.Caller(ctx), req.Definition.Name, func() (plan.Request, error) {
		return plan.Deploy{DeployRequest: req, Present: c.present(ctx, req.Definition.Name)}, first()
	})
}

// Preview says what a deploy would change.
func (c *Coordinator) Preview(ctx context.Context, req subjects.DeployRequest) (subjects.Plan, error) {
	if err := req.Check(); err != nil {
		return subjects.Plan{}, err
	}
	c.Fleet.AwaitReports(ctx)
	deploy := plan.Deploy{DeployRequest: req, Present: c.present(ctx, req.Definition.Name)}
	preview, err := c.view(req.Definition.Name).Preview(bus.Caller(ctx), deploy)
	if err != nil || preview.Action == subjects.ActionNone {
		return preview, err
	}
	files, err := c.diffFiles(ctx, deploy)
	preview.Diff += files
	return preview, err
}

// Rollback deploys an earlier revision, by its recorded digests.
func (c *Coordinator) Rollback(ctx context.Context, req subjects.RevisionRequest) (subjects.Result, error) {
	return c.change(ctx, req.Service, func() (plan.Request, error) {
		now := c.present(ctx, req.Service)
		if now.Err != nil {
			return nil, now.Err
		}
		to, err := c.revision(ctx, req, now.Held)
		return plan.Rollback{To: to, SkipOnce: req.SkipOnce, Present: now}, err
	})
}

// Update deploys other images for a service's own schedule.
func (c *Coordinator) Update(ctx context.Context, service string, update plan.Update) error {
	_, err := c.changeAs(ctx, subjects.Master, service, just(update))
	return err
}

// Start runs what was stopped, or deploys the last revision of what was undeployed.
func (c *Coordinator) Start(ctx context.Context, req subjects.ComponentRequest) (subjects.Result, error) {
	return c.act(ctx, subjects.ActionStart, req)
}

// Stop stops instances, and keeps the service's place and names.
func (c *Coordinator) Stop(ctx context.Context, req subjects.ComponentRequest) (subjects.Result, error) {
	return c.act(ctx, subjects.ActionStop, req)
}

// Restart replaces instances as a deploy does.
func (c *Coordinator) Restart(ctx context.Context, req subjects.ComponentRequest) (subjects.Result, error) {
	return c.act(ctx, subjects.ActionRestart, req)
}

func (c *Coordinator) act(ctx context.Context, action string, req subjects.ComponentRequest) (subjects.Result, error) {
	return c.change(ctx, req.Service, func() (plan.Request, error) {
		return plan.Act{Action: action, Component: req.Component, Fresh: req.Fresh, Present: c.present(ctx, req.Service)}, nil
	})
}

// Maintain turns a service's maintenance page on or off.
func (c *Coordinator) Maintain(ctx context.Context, req subjects.MaintenanceRequest) (subjects.Result, error) {
	if err := req.Check(); err != nil {
		return subjects.Result{}, err
	}
	return c.change(ctx, req.Service, func() (plan.Request, error) {
		return plan.Maintain{MaintenanceRequest: req, Present: c.present(ctx, req.Service)}, nil
	})
}

// RollSecrets replaces those of a service's instances whose secrets have changed.
func (c *Coordinator) RollSecrets(ctx context.Context, service string) error {
	_, err := c.changeAs(ctx, bus.Caller(ctx), service, func() (plan.Request, error) {
		return plan.NewSecrets{Present: c.present(ctx, service)}, nil
	})
	return err
}

// Finish does whatever a service has half done or owed.
func (c *Coordinator) Finish(ctx context.Context, service string) error {
	return c.inTurn(ctx, service, func() error {
		_, err := c.carryOn(ctx, service, subjects.Master)
		return err
	})
}

// Undeploy removes a service's routes and instances. Its volumes and history stay.
func (c *Coordinator) Undeploy(ctx context.Context, req subjects.ServiceRequest) (subjects.Result, error) {
	return c.change(ctx, req.Service, just(plan.Undeploy{}))
}

// Restore puts a snapshot in place of a service's data.
func (c *Coordinator) Restore(ctx context.Context, req subjects.RestoreRequest) (subjects.Result, error) {
	return c.changeFromSnapshot(ctx, req.Service, req.Snapshot, plan.Restore{Snapshot: req.Snapshot})
}

// Migrate moves a service to another node, with its data.
func (c *Coordinator) Migrate(ctx context.Context, req subjects.MigrateRequest) (subjects.Result, error) {
	if req.SourceIsDead {
		return c.changeFromSnapshot(ctx, req.Service, req.Snapshot, plan.Migrate{MigrateRequest: req})
	}
	return c.change(ctx, req.Service, just(plan.Migrate{MigrateRequest: req}))
}

// changeFromSnapshot is change for a request that needs the snapshot with an ID, or else the latest.
func (c *Coordinator) changeFromSnapshot(ctx context.Context, service, id string, request plan.Request) (subjects.Result, error) {
	done, err := c.AwaitEarlier(ctx, service)
	if err != nil {
		return subjects.Result{}, err
	}
	defer done()
	c.Snapshots.Look(ctx, service, id)
	return c.changeAs(ctx, bus.Caller(ctx), service, just(request))
}

// GoBack returns a service to the data that its last move or restore left behind.
func (c *Coordinator) GoBack(ctx context.Context, req subjects.GoBackRequest) (result subjects.Result, err error) {
	back := plan.GoBack{GoBackRequest: req}
	if !req.DryRun {
		return c.change(ctx, req.Service, just(back))
	}
	err = c.inTurn(ctx, req.Service, func() (err error) {
		result, err = c.view(req.Service).PreviewGoingBack(bus.Caller(ctx), back)
		return err
	})
	return result, err
}

// DataNotices says which services cannot have their data, and what can be done.
func (c *Coordinator) DataNotices() (notices []subjects.Notice) {
	for _, s := range c.State.Services.All() {
		if s.DataPlace().Node == "" {
			continue
		}
		if notice, ok := c.view(s.Name).DataNotice(); ok {
			notices = append(notices, notice)
		}
	}
	return notices
}

// just is for a request that needs nothing looked up in its turn.
func just(request plan.Request) func() (plan.Request, error) {
	return func() (plan.Request, error) { return request, nil }
}

// Show returns what a service runs, or last ran.
func (c *Coordinator) Show(ctx context.Context, req subjects.ServiceRequest) (subjects.Workload, error) {
	c.Fleet.AwaitReports(ctx)
	now := c.present(ctx, req.Service)
	switch {
	case now.Last != nil:
		return now.Last.Workload, now.Err
	case now.Err != nil:
		return subjects.Workload{}, now.Err
	}
	return subjects.Workload{}, subjects.Errorf(subjects.CodeNotFound, "no revision of %.70s has been deployed; see mcp list",
		req.Service)
}

// ShowRevision returns one revision.
func (c *Coordinator) ShowRevision(ctx context.Context, req subjects.RevisionRequest) (subjects.Workload, error) {
	r, err := c.revision(ctx, req, false)
	return r.Workload, err
}

func (c *Coordinator) revision(ctx context.Context, req subjects.RevisionRequest, held bool) (state.Revision, error) {
	v := c.view(req.Service)
	history, err := c.State.History(ctx, v.Record)
	if err != nil {
		return state.Revision{}, err
	}
	return v.ChooseRevision(history, req.Revision, held)
}
