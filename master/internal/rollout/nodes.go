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
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// drainsAtOnce is how many services leave a node together.
const drainsAtOnce = 8

// Cordon keeps new services off a node.
func (c *Coordinator) Cordon(ctx context.Context, req subjects.NodeRequest) (subjects.Result, error) {
	return c.inNodeTurn(ctx, req.Name, func(result *subjects.Result) error { return c.cordon(ctx, req.Name, true, result) })
}

// Uncordon undoes Cordon. Nothing moves back.
func (c *Coordinator) Uncordon(ctx context.Context, req subjects.NodeRequest) (subjects.Result, error) {
	return c.inNodeTurn(ctx, req.Name, func(result *subjects.Result) error { return c.cordon(ctx, req.Name, false, result) })
}

// Drain cordons a node and moves its services, each in its own turn.
func (c *Coordinator) Drain(ctx context.Context, req subjects.DrainRequest) (subjects.Result, error) {
	return c.inNodeTurn(ctx, req.Name, func(result *subjects.Result) error {
		if err := c.cordon(ctx, req.Name, true, result); err != nil {
			return err
		}
		var failures error
		var reporting sync.Mutex
		var moving errgroup.Group
		moving.SetLimit(drainsAtOnce)
		for _, service := range c.servicesOn(req.Name) {
			moving.Go(func() error {
				step, err := c.evacuate(bus.Quietly(ctx), service, req)
				reporting.Lock()
				defer reporting.Unlock()
				operation.Report(ctx, result, step)
				failures = errors.Join(failures, err)
				return nil
			})
		}
		_ = moving.Wait() // they put their errors in failures
		return failures
	})
}

func (c *Coordinator) evacuate(ctx context.Context, service string, req subjects.DrainRequest) (subjects.Step, error) {
	result, err := c.change(ctx, service, just(plan.Evacuate{Node: req.Name, Data: req.Migrate}))
	switch {
	case err == nil:
		return subjects.Step{
			Name:   service,
			Status: subjects.StepOK,
			Detail: "now on " + cmp.Or(strings.Join(result.Nodes, ", "), "no node"),
		}, nil
	case subjects.CodeOf(err) == subjects.CodeUnsupported:
		return subjects.Step{Name: service, Status: subjects.StepWarning, Detail: "it stays: " + err.Error()}, nil
	}
	return subjects.Step{Name: service, Status: subjects.StepFailed}, fmt.Errorf("%s: %w", service, err)
}

// RemoveNode cuts a node off. It refuses one that has services, unless forced.
// The planner then finds them other nodes, or undeploys them.
func (c *Coordinator) RemoveNode(ctx context.Context, req subjects.NodeRemoveRequest) (result subjects.Result, err error) {
	services, err := c.cutOff(ctx, req)
	if err != nil {
		return result, err
	}
	var failures error
	for _, service := range services {
		err := c.inTurn(ctx, service, func() error {
			_, err := c.carryOn(bus.Quietly(ctx), service, bus.Caller(ctx))
			return err
		})
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", service, err))
		}
	}
	step := subjects.Step{Name: "remove", Status: subjects.StepOK, Detail: req.Name + " is cut off"}
	if len(services) > 0 {
		step.Status = subjects.StepWarning
		step.Detail += "; mcp can no longer stop what the machine still runs of " + strings.Join(services, ", ")
	}
	operation.Report(ctx, &result, step)
	return result, failures
}

func (c *Coordinator) cutOff(ctx context.Context, req subjects.NodeRemoveRequest) (services []string, err error) {
	c.Turns.Admitting.Lock()
	defer c.Turns.Admitting.Unlock()
	if _, ok := c.State.Nodes.Get(req.Name); !ok {
		return nil, noSuchNode(req.Name)
	}
	services = c.servicesOn(req.Name)
	if len(services) > 0 && !req.Force {
		return nil, subjects.Errorf(subjects.CodeRefused,
			"node %s has the services %s; move them first with mcp node drain, or cut it off anyway with --force",
			req.Name, strings.Join(services, ", "))
	}
	return services, c.Fleet.Remove(req.Name, bus.Caller(ctx))
}

func (c *Coordinator) inNodeTurn(
	ctx context.Context, node string, do func(*subjects.Result) error,
) (result subjects.Result, err error) {
	release, err := c.Turns.Take(ctx, "node "+node)
	if err != nil {
		return result, err
	}
	defer release()
	c.Fleet.AwaitReports(ctx)
	err = do(&result)
	return result, err
}

func (c *Coordinator) cordon(ctx context.Context, node string, on bool, result *subjects.Result) error {
	c.Turns.Admitting.Lock()
	defer c.Turns.Admitting.Unlock()
	err := c.State.Nodes.Update(node, func(n *state.Node) error {
		if n.Name == "" {
			return noSuchNode(node)
		}
		n.Cordoned = on
		return nil
	})
	if err != nil {
		return err
	}
	name, kind, message := "uncordon", subjects.EventNodeUncordoned, node+" takes new services"
	if on {
		name, kind, message = "cordon", subjects.EventNodeCordoned, node+" takes no new service"
	}
	c.State.Emit(subjects.Event{Kind: kind, Node: node, Actor: bus.Caller(ctx), Message: message})
	operation.Report(ctx, result, subjects.Step{Name: name, Status: subjects.StepOK, Detail: message})
	return nil
}

func (c *Coordinator) servicesOn(node string) (names []string) {
	for _, s := range c.State.ServicesOn.Get(node) {
		names = append(names, s.Name)
	}
	return names
}

func noSuchNode(name string) error {
	return subjects.Errorf(subjects.CodeNotFound, "there is no node %.70q; see mcp node list", name)
}
