package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/health"
	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
)

const (
	// exitPoll looks for an exit while an instance starts: podman's events lag.
	exitPoll     = 250 * time.Millisecond
	unpauseRetry = 2 * time.Second
	failureTail  = 20 // lines of log in a failure
)

// A run is what the executor has for one of the planner's instances.
type run struct {
	runtime runtime.Runtime
	traffic *proxy.Instance
	monitor *monitor // nil unless it is watched
}

// A monitor is the goroutine that checks an instance.
type monitor struct {
	cancel  context.CancelFunc
	verdict atomic.Pointer[error] // the latest that the planner has not had
}

func (r *run) unwatch() {
	if r.monitor != nil {
		r.monitor.cancel()
		r.monitor = nil
	}
}

// look tells the planner of the instances that the runtimes have.
func (e *executor) look(ctx context.Context) error {
	var found []runtime.Instance
	runtimeOf := map[string]runtime.Runtime{}
	for _, rt := range e.node.runtimes {
		list, err := rt.List(ctx, e.name)
		if ctx.Err() != nil { // a newer entry has come, and the engine is not at fault
			return ctx.Err()
		}
		if err != nil {
			e.planner.CannotObserve(err)
			return fmt.Errorf("list instances: %w", err)
		}
		for _, inst := range list {
			runtimeOf[inst.ID] = rt
			e.unpause(ctx, inst)
		}
		found = append(found, list...)
	}
	e.collectVerdicts()
	e.planner.Observe(found, oomKills(), time.Now())

	runs := map[*plan.Instance]*run{}
	for _, inst := range e.planner.Instances() {
		runs[inst] = e.runs[inst]
		if runs[inst] == nil {
			runs[inst] = &run{runtime: runtimeOf[inst.ID], traffic: proxy.NewInstance()}
		}
	}
	for inst, old := range e.runs {
		if runs[inst] == nil || !inst.Running {
			old.unwatch()
		}
	}
	e.runs = runs
	return nil
}

// unpause wakes a container that was paused for a snapshot that is over, or by hand.
func (e *executor) unpause(ctx context.Context, inst runtime.Instance) {
	if !inst.Paused {
		return
	}
	if err := e.cfg.Engine.Unpause(ctx, inst.ID); err != nil {
		time.AfterFunc(unpauseRetry, e.poke)
	}
}

func oomKills() (n uint64) {
	stats, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(stats), "\noom_kill ")
	_, _ = fmt.Sscan(rest, &n) // elsewhere than on Linux it stays 0
	return n
}

// awaitReady waits for an instance to pass its check, and fails at once if it exits.
func (e *executor) awaitReady(ctx context.Context, a plan.Action) error {
	image, err := e.image(ctx, a.Component)
	if err != nil {
		return err
	}
	check, err := e.checkOf(a, image)
	if err != nil {
		return err
	}
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error, 1)
	e.monitors.Go(func() { result <- check.AwaitReady(checking, a.First) })
	for {
		var failure error
		checked := false
		select {
		case failure = <-result:
			checked = true
		case <-e.wake:
		case <-time.After(exitPoll):
		}
		if err := e.look(ctx); err != nil {
			return err
		}
		if err := e.planner.Lost(a); err != nil {
			return err
		}
		if checked {
			return failure
		}
		e.publish()
	}
}

// checkOf returns the check of an action's instance, with the secrets that its command has.
func (e *executor) checkOf(a plan.Action, image engine.Image) (health.Check, error) {
	c := *a.Component
	if err := e.secrets.Fill(a.Component, &c.Component); err != nil {
		return health.Check{}, err
	}
	return health.New(&c, e.runs[a.Instance].runtime, a.Instance.Instance, image), nil
}

// watch starts a monitor, in place of any that the instance has.
func (e *executor) watch(ctx context.Context, a plan.Action) error {
	if a.Component.HasData() {
		e.noteData(ctx, a.Component.Workload)
	}
	image, err := e.image(ctx, a.Component)
	if err != nil && !errors.Is(err, errNoExec) {
		return err
	}
	r, inst, healthy := e.runs[a.Instance], a.Instance.Instance, a.Instance.Ready()
	check, err := e.checkOf(a, image)
	if err != nil {
		return err
	}
	watching, cancel := context.WithCancel(e.node.ctx)
	m := &monitor{cancel: cancel}
	r.unwatch()
	r.monitor = m
	e.monitors.Go(func() {
		check.Watch(watching, healthy, func(failure error) {
			m.verdict.Store(&failure)
			e.poke()
			e.cfg.Emit(plan.VerdictEvent(inst.Marks, inst.ID, failure))
		})
	})
	return nil
}

func (e *executor) collectVerdicts() {
	for inst, r := range e.runs {
		if r.monitor == nil {
			continue
		}
		verdict := r.monitor.verdict.Swap(nil)
		if verdict != nil {
			inst.Judge(*verdict)
		}
	}
}
