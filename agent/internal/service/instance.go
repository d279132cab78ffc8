package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/ports"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	drainLimit = 30 * time.Second
	// streamGrace is what open streams get while new requests wait for them to end.
	streamGrace = 3 * time.Second
	// heldRequestsLimit is what the requests of other components get, which may not need the one that stops.
	heldRequestsLimit = 5 * time.Second
)

// start runs a component's instance, which it makes unless an earlier one can be started again.
func (e *executor) start(ctx context.Context, c *plan.Component) error {
	if err := e.checkStart(ctx, c); err != nil {
		return err
	}
	// Starting on a taken port does not just fail: podman cuts off the port's holder.
	if err := ports.CheckFixed(c); err != nil {
		return err
	}
	inst := e.planner.Find(c)
	if inst != nil && !e.canStartAgain(c, inst) {
		if err := e.removeWithJoiners(ctx, inst); err != nil {
			return err
		}
		inst = nil
	}
	var err error
	if inst == nil {
		err = e.createAndLaunch(ctx, c)
	} else {
		err = e.launchInstance(ctx, e.runs[inst].runtime, inst.ID, c)
	}
	if errors.Is(err, runtime.ErrAddressTaken) {
		err = e.startAtAnotherAddress(ctx, c)
	}
	lookErr := e.look(ctx) // a failure too may have left an instance
	return errors.Join(err, lookErr)
}

// startAtAnotherAddress replaces an instance that could not have its own.
func (e *executor) startAtAnotherAddress(ctx context.Context, c *plan.Component) error {
	if err := e.look(ctx); err != nil {
		return err
	}
	if inst := e.planner.Find(c); inst != nil {
		e.planner.LoseAddress(inst.Host)
		if err := e.removeWithJoiners(ctx, inst); err != nil {
			return err
		}
	}
	return e.createAndLaunch(ctx, c)
}

// checkStart makes sure that what a component mounts is what it should be.
func (e *executor) checkStart(ctx context.Context, c *plan.Component) error {
	if err := e.checkData(ctx, c.Workload); err != nil {
		return err
	}
	if err := e.files.Fetch(ctx, c.Component); err != nil {
		return err
	}
	if err := e.paths.CheckAlone(ctx, c.Component); err != nil {
		return err
	}
	return e.paths.Ensure(c.Component)
}

// canStartAgain is false for an instance that never ran, and may be half made, and for one that has lost its ports or what it joined.
func (e *executor) canStartAgain(c *plan.Component, inst *plan.Instance) bool {
	_, sharesNetwork := c.NetworkOwner()
	return !inst.Started.IsZero() && !e.planner.IsCutOff(c, inst) && (sharesNetwork || ports.Free(inst.Ports))
}

func (e *executor) removeWithJoiners(ctx context.Context, inst *plan.Instance) error {
	for _, joiner := range e.planner.Joiners(inst) {
		if err := e.removeWithJoiners(ctx, joiner); err != nil {
			return err
		}
	}
	return e.remove(ctx, inst)
}

func (e *executor) createAndLaunch(ctx context.Context, c *plan.Component) error {
	rt, err := e.node.runtimeOf(c.IsProcess())
	if err != nil {
		return err
	}
	s, err := e.specOf(ctx, c)
	if err != nil {
		return err
	}
	if err := e.takeOverVolumes(ctx, c, s.Definition.Image); err != nil {
		return err
	}
	if err := e.readyVolumes(ctx, c, s.Definition.Image); err != nil {
		return err
	}
	// A creation that is abandoned may still happen, after the look that should find it.
	id, err := rt.Create(context.WithoutCancel(ctx), s)
	if err != nil {
		return err
	}
	return e.launchInstance(ctx, rt, id, c)
}

func (e *executor) launchInstance(ctx context.Context, rt runtime.Runtime, id string, c *plan.Component) error {
	ctx = context.WithoutCancel(ctx) // else it may be left half started
	if err := e.beforeStart(ctx, id, c); err != nil {
		return err
	}
	return rt.Start(ctx, id)
}

func (e *executor) beforeStart(ctx context.Context, id string, c *plan.Component) error {
	if c.HasData() {
		e.noteData(ctx, c.Workload)
	}
	if c.HasOwnAddress() {
		if err := e.cfg.Calls.Join(ctx, e.cfg.Names, e.name); err != nil { // it may call nobody
			e.cfg.Calls.Changed() // which tries again, and reports
		}
	}
	if e.cfg.BeforeStart != nil && c.HasOwnAddress() {
		if err := e.cfg.Engine.Init(ctx, id); err != nil {
			return err
		}
		e.cfg.BeforeStart(ctx)
	}
	return nil
}

// specOf adds to a component what the node chooses and supplies.
func (e *executor) specOf(ctx context.Context, c *plan.Component) (none runtime.Spec, _ error) {
	image, err := e.image(ctx, c)
	if err != nil {
		return none, err
	}
	var low []spec.HostPort
	if e.cfg.Rootless {
		low = ports.Low(c)
	}
	chosen, err := e.node.ports.Choose(e.name, c, low)
	if err != nil {
		return none, err
	}
	return e.supply(ctx, c, c.Spec(e.cfg.Owner, image.ID, chosen))
}

// supply gives an instance that is to be made its place on the network, its secrets, its files and its names.
func (e *executor) supply(ctx context.Context, c *plan.Component, s runtime.Spec) (none runtime.Spec, _ error) {
	if err := e.planner.Place(c, &s); err != nil {
		return none, err
	}
	if err := e.secrets.Fetch(ctx, c); err != nil {
		return none, err
	}
	if err := e.secrets.Give(c, &s.Definition); err != nil {
		return none, err
	}
	e.paths.Label(&s.Definition)
	e.files.Give(&s.Definition)
	return e.withNames(s), nil
}

// withNames lets an instance find and trust the other services.
func (e *executor) withNames(s runtime.Spec) runtime.Spec {
	c, root := s.Definition, names.CAPath
	if c.IsProcess() {
		root = e.cfg.Names.CAFile()
	}
	if !slices.ContainsFunc(c.Env, func(v string) bool { return strings.HasPrefix(v, "MCP_CA_FILE=") }) {
		s.Definition.Env = append(c.Env, "MCP_CA_FILE="+root)
	}
	s.Binds = func(network runtime.Network) ([]string, bool, error) {
		return e.cfg.Names.Binds(e.name, c, network, e.cfg.Podman || c.Network == spec.NetworkHost)
	}
	return s
}

func (e *executor) restart(ctx context.Context, a plan.Action) error {
	if a.Instance != nil && a.Instance.Running {
		// It does not answer, so its requests would never finish.
		if err := e.stop(ctx, a, streamGrace); err != nil {
			return err
		}
		if err := e.look(ctx); err != nil {
			return err
		}
		e.publish() // to let go of its low ports
	}
	return e.start(ctx, a.Component)
}

// stop lets an instance finish its traffic for at most limit, and only then signals it.
func (e *executor) stop(ctx context.Context, a plan.Action, limit time.Duration) error {
	r := e.runs[a.Instance]
	r.unwatch()
	settling, cancel := context.WithTimeout(ctx, heldRequestsLimit)
	defer cancel()
	for _, held := range a.Held {
		e.runs[held].traffic.AwaitRequests(settling)
	}
	draining, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if a.LongDrain {
		r.traffic.Drain(draining, limit)
	} else {
		r.traffic.Drain(draining, streamGrace)
	}
	if err := r.runtime.Stop(ctx, a.Instance.ID, a.StopGrace()); err != nil {
		return fmt.Errorf("stop %s: %w", a.Instance.Component, err)
	}
	return nil
}

func (e *executor) remove(ctx context.Context, inst *plan.Instance) error {
	if err := e.removeInstance(ctx, e.runs[inst].runtime, inst.Instance); err != nil {
		return fmt.Errorf("remove %s: %w", inst.Component, err)
	}
	return nil
}

func (e *executor) release(ctx context.Context) error {
	return e.cfg.Calls.Release(e.name, func() error {
		for _, rt := range e.node.runtimes {
			if err := rt.Release(ctx, e.name); err != nil {
				return err
			}
		}
		return e.cfg.Names.Forget(e.name)
	})
}
