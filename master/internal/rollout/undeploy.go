package rollout

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Undeploy removes a service's routes and instances. Its volumes and history stay.
func (c *Coordinator) Undeploy(ctx context.Context, req subjects.ServiceRequest) (subjects.Result, error) {
	return c.change(ctx, req.Service, func(ch *change) error { return ch.undeploy(ctx) })
}

func (ch *change) undeploy(ctx context.Context) error {
	record, held := ch.record(), ch.fleet.Held(ch.name)
	if record.Name == "" && len(held) == 0 {
		return subjects.Errorf(subjects.CodeNotFound, "there is no service %s; see mcp list", ch.name)
	}
	err := ch.write(func(s *state.Service) {
		s.Deployed, s.Next = false, nil
		for node, o := range held {
			if o.Data {
				s.DataNode = node
			}
		}
	})
	if err != nil {
		return err
	}
	if record.Deployed || len(held) > 0 {
		ch.emit(subjects.EventServiceUndeployed, "", ch.name+" was undeployed", nil)
	}

	var errs []error
	for node := range held {
		_, err := ch.setSlot(node, state.Slot{Tombstone: true})
		errs = append(errs, err)
	}
	for _, n := range ch.state.Nodes.All() {
		for _, head := range ch.fleet.Presence(n.Name).HeldRoutes {
			if head.Route.Service == ch.name {
				errs = append(errs, ch.takeDown(ctx, *head.Route, ch.state.Edges()))
			}
		}
	}
	if err := errors.Join(append(errs, ch.settle(ctx))...); err != nil {
		ch.step(ctx, "undeploy", subjects.StepFailed, "")
		return withOutcome(err, "the removal is recorded, and mcp keeps trying")
	}
	if warnings := ch.publishNames(ctx); warnings != nil {
		ch.warn(ctx, "dns", warnings)
	}
	detail := ""
	if node := ch.record().DataNode; node != "" {
		detail = "its volumes stay on " + node
	}
	ch.step(ctx, "undeploy", subjects.StepOK, detail)
	return nil
}

// RemoveNode cuts a node off. It refuses one that has services, unless forced.
func (c *Coordinator) RemoveNode(ctx context.Context, req subjects.NodeRemoveRequest) (result subjects.Result, err error) {
	services, err := c.cutOff(ctx, req)
	if err != nil {
		return result, err
	}
	var errs []error
	for _, name := range services {
		_, err := c.change(ctx, name, func(ch *change) error { return ch.dropLostNodes(ctx) })
		errs = append(errs, err)
	}
	step := subjects.Step{Name: "remove", Status: subjects.StepOK, Detail: req.Name + " is cut off"}
	if len(services) > 0 {
		step.Status = subjects.StepWarning
		step.Detail += "; mcp can no longer stop what the machine still runs of " + strings.Join(services, ", ")
	}
	bus.Report(ctx, step)
	result.Steps = append(result.Steps, step)
	return result, errors.Join(errs...)
}

func (c *Coordinator) cutOff(ctx context.Context, req subjects.NodeRemoveRequest) (services []string, err error) {
	c.admitting.Lock()
	defer c.admitting.Unlock()
	if _, ok := c.state.Nodes.Get(req.Name); !ok {
		return nil, subjects.Errorf(subjects.CodeNotFound, "there is no node %.70q; see mcp node list", req.Name)
	}
	if services = c.servicesOn(req.Name); len(services) > 0 && !req.Force {
		return nil, subjects.Errorf(subjects.CodeRefused, "node %s has the services %s; move them first with mcp node drain, or cut it off anyway with --force",
			req.Name, strings.Join(services, ", "))
	}
	return services, c.fleet.Remove(req.Name, bus.Caller(ctx))
}

// dropLostNodes replaces removed nodes or, if it cannot, takes them out, and undeploys a service that has no other.
func (ch *change) dropLostNodes(ctx context.Context) error {
	running := ch.record().Running()
	if running == nil {
		return nil
	}
	left := slices.DeleteFunc(slices.Clone(running.Nodes), func(node string) bool {
		n, _ := ch.state.Nodes.Get(node)
		return n.Registration == nil
	})
	lost := slices.DeleteFunc(slices.Clone(running.Nodes), func(node string) bool { return slices.Contains(left, node) })
	if len(lost) == 0 {
		return nil
	} else if ch.move(bus.Quietly(ctx), lost) == nil {
		return ch.dropLostNodes(ctx)
	} else if len(left) == 0 {
		return ch.undeploy(ctx)
	}
	if err := ch.write(func(s *state.Service) { s.Current.Nodes = left }); err != nil {
		return err
	}
	return ch.settle(ctx)
}
