package service

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/ports"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/bus"
)

// An executor does what the planner says about one service. It is the only goroutine that touches the instances.
type executor struct {
	*unit
	// planner has the only record that the executor goes by.
	planner  *plan.Service
	runs     map[*plan.Instance]*run
	monitors sync.WaitGroup
	// unreserve lets go of the listeners that Prepare opened for the entry.
	unreserve func()
}

func newExecutor(u *unit) *executor {
	return &executor{unit: u, planner: plan.NewService(plan.Record{}), unreserve: func() {}}
}

// run does one action after another, until the agent stops.
func (e *executor) run() {
	for e.node.ctx.Err() == nil {
		ctx, cancel := context.WithCancel(e.node.ctx)
		e.mu.Lock()
		record, attended := e.record, slices.Collect(maps.Keys(e.attended))
		e.interrupt = cancel // for a newer entry
		e.mu.Unlock()

		e.planner.SetRecord(record)
		e.planner.CoreStarting = e.node.coreStarting.Load()
		e.planner.JobsHeld, e.planner.Attended = e.jobHolders.Load() > 0, attended
		e.collectVerdicts()
		action := e.planner.Next(time.Now())
		err := e.perform(ctx, action)
		if err != nil && ctx.Err() == nil && (action.Kind != plan.Look || record.Outcome == plan.Pending) {
			e.cfg.Log.Warn("an action failed", "service", e.name, "action", action.String(), "err", err)
		}
		cancel()
	}
	e.unreserve()
	e.monitors.Wait()
}

// perform does an action and tells the planner how it went.
func (e *executor) perform(ctx context.Context, a plan.Action) error {
	if a.Kind == plan.Wait || a.Kind == plan.Look && !e.planner.IsPrepared() { // no attempt at an entry is under way
		e.unreserve()
	}
	e.planner.Begin(a, time.Now())
	if a.Kind != plan.Look { // before a look, what is known may be out of date
		e.publish()
	}
	result := e.do(ctx, a)
	if result.Err != nil && ctx.Err() != nil { // it was interrupted, and nothing is at fault
		e.planner.LookAgain()
	} else {
		e.planner.Finish(a, result, time.Now())
	}
	e.emitEvents()
	return result.Err
}

func (e *executor) do(ctx context.Context, a plan.Action) (result plan.Result) {
	switch a.Kind {
	case plan.Look:
		result.Err = e.look(ctx)
	case plan.Prepare:
		result.Warnings, result.Hints, result.Err = e.prepare(ctx)
	case plan.Start:
		result.Err = e.start(ctx, a.Component)
	case plan.AwaitReady:
		result.Err = e.awaitReady(ctx, a)
	case plan.Adopt, plan.Switch: // these change only what is published
	case plan.Stop:
		result.Err = e.stop(ctx, a, drainLimit)
	case plan.Remove:
		result.Err = e.remove(ctx, a.Instance)
	case plan.Release:
		result.Err = e.release(ctx)
	case plan.TryPorts:
		result.Warnings = ports.Dead(ctx, e.planner.Entry(), e.cfg.Rootless)
	case plan.ReadLog:
		result.Log = e.logs.End(ctx, e.runs[a.Instance].runtime, a.Instance.ID, failureTail)
	case plan.Store:
		result.Err = e.storeOutcome(*a.Record)
	case plan.StoreJob:
		result.Err = e.amend(*a.Record)
	case plan.StartJob:
		result.Err = e.startJob(ctx, a)
	case plan.Sleep:
		bus.Sleep(ctx, time.Until(a.Until))
	case plan.Watch:
		result.Err = e.watch(ctx, a)
	case plan.Restart:
		result.Err = e.restart(ctx, a)
	case plan.Pause:
		e.runs[a.Instance].unwatch()
		result.Err = e.cfg.Engine.Pause(ctx, a.Instance.ID)
	case plan.Wait:
		e.wait(a.Until)
	}
	return result
}

// wait rests until a time, or news, or the next review. An errand is done in its place.
func (e *executor) wait(until time.Time) {
	defer e.planner.LookAgain()
	var timer <-chan time.Time
	if !until.IsZero() {
		timer = time.After(min(time.Until(until), reviewInterval))
	} else if !e.planner.Record().Entry.Tombstone {
		timer = time.After(reviewInterval)
	}
	select {
	case <-e.node.ctx.Done():
	case <-e.wake:
	case <-timer:
	case errand := <-e.errands:
		errand(e)
	}
}

func (e *executor) storeOutcome(r plan.Record) error {
	if w := r.Serving(); w != nil && r.Outcome != plan.Reverted {
		if err := e.data.NoteDeployed(*w); err != nil {
			return err
		}
	}
	if err := e.amend(r); err != nil {
		return err
	}
	if r.Outcome == plan.Applied && !e.planner.HasRuns() {
		e.secrets.KeepOnly(r.Serving(), r.Granted)
		e.files.KeepOnly(r.Serving(), r.Granted)
	}
	return nil
}

// publish makes the proxy, the pool of ports and the report follow what the planner knows.
func (e *executor) publish() {
	targets := e.planner.Targets()
	e.cfg.Proxy.Set(e.owner(), e.proxyRoutes(targets, e.runs))
	e.node.ports.Set(e.name, e.planner.Instances())
	unforwarded := e.cfg.Proxy.SetForwards(e.owner(), ports.Forwards(e.planner.Instances()))
	report := e.planner.Report(targets, unforwarded)
	for i, status := range report.Routes {
		report.Routes[i] = e.cfg.Proxy.Status(status.Route)
	}
	e.emitEvents()
	e.setReport(report, e.planner.Stuck())
}

func (e *executor) emitEvents() {
	for _, event := range e.planner.TakeEvents() {
		e.cfg.Emit(event)
	}
}

func (u *unit) proxyRoutes(targets []plan.Target, runs map[*plan.Instance]*run) []proxy.Route {
	var routes []proxy.Route
	for _, t := range targets {
		if t.ForLAN && u.cfg.IsEdge {
			continue
		}
		route := proxy.Route{
			Route: t.Route, ForEdges: t.ForEdges, ForCalls: t.ForCalls, AwaitInstance: t.AwaitInstance,
			Protocol: t.Definition.Protocol, ProxyProtocol: t.Definition.ProxyProtocol, Secret: u.secrets.ValueFor(t.Route),
		}
		if t.Instance != nil {
			route.Instance, route.Addr = runs[t.Instance].traffic, t.Instance.Address(t.Socket)
		}
		routes = append(routes, route)
	}
	return routes
}
