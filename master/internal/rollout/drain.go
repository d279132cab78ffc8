package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/place"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Cordon keeps new services off a node.
func (c *Coordinator) Cordon(ctx context.Context, req subjects.NodeRequest) (subjects.Result, error) {
	return c.inTurn(ctx, "node "+req.Name, subjects.Result{}, func(ch *change) error { return ch.cordon(ctx, req.Name, true) })
}

// Uncordon undoes Cordon. Nothing moves back.
func (c *Coordinator) Uncordon(ctx context.Context, req subjects.NodeRequest) (subjects.Result, error) {
	return c.inTurn(ctx, "node "+req.Name, subjects.Result{}, func(ch *change) error { return ch.cordon(ctx, req.Name, false) })
}

func (ch *change) cordon(ctx context.Context, node string, on bool) error {
	ch.admitting.Lock()
	defer ch.admitting.Unlock()
	err := ch.state.Nodes.Update(node, func(n *state.Node) error {
		if n.Cordoned = on; n.Name == "" {
			return subjects.Errorf(subjects.CodeNotFound, "there is no node %.70q; see mcp node list", node)
		}
		return nil
	})
	if err != nil {
		return err
	}
	step, kind, message := "uncordon", subjects.EventNodeUncordoned, node+" takes new services"
	if on {
		step, kind, message = "cordon", subjects.EventNodeCordoned, node+" takes no new service"
	}
	ch.state.Emit(subjects.Event{Kind: kind, Node: node, Actor: ch.actor, Message: message})
	ch.step(ctx, step, subjects.StepOK, message)
	return nil
}

// Drain cordons a node and moves its services, each in its own turn.
func (c *Coordinator) Drain(ctx context.Context, req subjects.DrainRequest) (subjects.Result, error) {
	return c.inTurn(ctx, "node "+req.Name, subjects.Result{}, func(drain *change) error {
		if err := drain.cordon(ctx, req.Name, true); err != nil {
			return err
		}
		var errs []error
		var reporting sync.Mutex
		var group errgroup.Group
		group.SetLimit(8)
		for _, name := range c.servicesOn(req.Name) {
			group.Go(func() error {
				result, err := c.change(bus.Quietly(ctx), name, func(ch *change) error { return ch.leave(bus.Quietly(ctx), req) })
				reporting.Lock()
				defer reporting.Unlock()
				switch {
				case err == nil:
					drain.step(ctx, name, subjects.StepOK, "now on "+cmp.Or(strings.Join(result.Nodes, ", "), "no node"))
				case subjects.CodeOf(err) == subjects.CodeUnsupported:
					drain.step(ctx, name, subjects.StepWarning, "it stays: "+err.Error())
				default:
					drain.step(ctx, name, subjects.StepFailed, "")
					errs = append(errs, fmt.Errorf("%s: %w", name, err))
				}
				return nil
			})
		}
		return errors.Join(group.Wait(), errors.Join(errs...))
	})
}

// leave moves a service off a node, with its data if that was asked for.
func (ch *change) leave(ctx context.Context, req subjects.DrainRequest) error {
	running := ch.record().Running()
	if !req.Migrate || running == nil || !running.Definition.HasData() || running.Definition.Node != "" {
		return ch.move(ctx, []string{req.Name})
	}
	ch.unfit = running.Unfit
	nodes, err := place.Replace(running.Definition, running.Nodes, running.Nodes, ch.candidates())
	if err != nil {
		return err
	}
	return ch.migrate(ctx, subjects.MigrateRequest{To: nodes[0]})
}

func (c *Coordinator) servicesOn(node string) (names []string) {
	for _, s := range c.state.ServicesOn.Get(node) {
		names = append(names, s.Name)
	}
	return names
}
