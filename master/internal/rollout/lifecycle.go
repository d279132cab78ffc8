package rollout

import (
	"context"
	"path"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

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
	return c.change(ctx, req.Service, func(ch *change) error {
		now := ch.present(ctx)
		switch {
		case now.err != nil:
			return now.err
		case now.last == nil:
			return subjects.Errorf(subjects.CodeNotFound, "%s has never been deployed; run: mcp deploy %[1]s", ch.name)
		case now.running == nil && (action != subjects.ActionStart || req.Component != ""):
			return subjects.Errorf(subjects.CodeNotFound, "%s is not deployed; to bring back its last revision, run: mcp start %[1]s", ch.name)
		}
		w, err := now.last.After(action, req.Component)
		if err != nil {
			return err
		}
		if now.running != nil && action != subjects.ActionRestart {
			return ch.switchTo(ctx, action, req.Component, w, now)
		}
		w.Revision = 0
		if err := ch.admit(ctx, action, w, now); err != nil {
			return err
		}
		return ch.roll(ctx)
	})
}

// switchTo records which components are stopped. It needs no node to be there.
func (ch *change) switchTo(ctx context.Context, action, component string, w subjects.Workload, now present) error {
	if err := ch.acceptAs(ctx, ch.target(action, w, now.running.Nodes)); err != nil {
		return err
	}
	kind, done := subjects.EventServiceStarted, "started"
	if action == subjects.ActionStop {
		kind, done = subjects.EventServiceStopped, "stopped"
	}
	ch.emit(kind, "", path.Join(ch.name, component)+" was "+done, map[string]string{"component": component})
	return ch.enforce(ctx, action)
}

// acceptAs installs a target, after the checks that one from a node needs.
func (ch *change) acceptAs(ctx context.Context, t *state.Target) error {
	ch.admitting.Lock()
	defer ch.admitting.Unlock()
	if running := ch.record().Running(); running != nil && running.Definition.Equal(t.Definition) {
		return ch.install(ctx, *t) // a change of policy since must not keep it from being stopped
	}
	return ch.accept(ctx, present{running: t, held: true})
}
