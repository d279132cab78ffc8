// Package health asks an instance whether it works, by the check of its definition, else of its image, else by its routes.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	defaultCheckInterval = 10 * time.Second
	defaultCheckTimeout  = 5 * time.Second
	// defaultRetries checks that fail in a row make an instance unhealthy.
	defaultRetries = 3
	// longestFirstInterval bounds the wait between the checks of a first start. Many images state minutes.
	longestFirstInterval = 10 * time.Second
	// settleTime is how long a first start with data must go on passing.
	settleTime = 2 * time.Second
	// The pause between checks of a starting instance grows from the first to the second.
	firstPause, longestPause = 5 * time.Millisecond, 250 * time.Millisecond
	// minimumRun is how long an instance with nothing to check must keep running.
	minimumRun = time.Second
)

// A Check asks an instance whether it works.
type Check struct {
	probe func(context.Context) error
	// continuous says that the definition or image asked for it, so it goes on after the start.
	continuous                      bool
	interval, timeout, startTimeout time.Duration
	// retries is 0 unless the definition or the image states it. They are counted from the end of startPeriod.
	retries     int
	startPeriod time.Duration
	// firstInterval and firstSettle are for a component's first start, and are set only for a command.
	firstInterval, firstSettle time.Duration
}

// New returns the check of a component's instance, which rt runs.
func New(component *plan.Component, rt runtime.Runtime, inst runtime.Instance, image engine.Image) Check {
	if image.CheckIsHidden && !inst.HiddenCheck || component.Health.Disable {
		image = engine.Image{}
	}
	h, routes := component.Health, component.TCPRoutes()
	c := Check{
		continuous:   true,
		interval:     cmp.Or(time.Duration(h.Interval), image.CheckInterval, defaultCheckInterval),
		timeout:      cmp.Or(time.Duration(h.Timeout), image.CheckTimeout, defaultCheckTimeout),
		startTimeout: component.StartTimeout(),
		retries:      h.Retries,
		startPeriod:  time.Duration(h.StartPeriod),
	}
	switch {
	case h.Path != "" && h.Port != 0:
		c.probe = httpProbe(inst.Address(strconv.Itoa(h.Port)), spec.Route{}, "", h.Path)
	case h.Path != "":
		r := routes[max(slices.IndexFunc(routes, func(r spec.Route) bool { return r.Mode == spec.ModeL7 }), 0)]
		c.probe = routeProbe(component, inst, r, h.Path)
	case h.TCP != 0:
		c.probe = tcpProbe(inst.Address(strconv.Itoa(h.TCP)), spec.Route{})
	case len(h.Cmd) > 0:
		c.probe = commandProbe(rt, inst.ID, h.Cmd)
		c.paceFirstStart(component, image)
	case len(image.Check) > 0:
		c.probe = commandProbe(rt, inst.ID, image.Check)
		c.paceFirstStart(component, image)
		c.retries, c.startPeriod = cmp.Or(c.retries, image.CheckRetries), cmp.Or(c.startPeriod, image.CheckStartPeriod)
		if h.StartTimeout != 0 && h.Retries == 0 { // the definition allows it longer than the image does
			c.startPeriod = max(c.startPeriod, c.startTimeout)
		}
	default:
		c.probe, c.continuous = defaultProbe(component, inst), false
	}
	if h.StartTimeout == 0 {
		c.startTimeout = max(c.startTimeout+c.startPeriod, c.retriesTime()+c.timeout)
	}
	return c
}

// paceFirstStart is for a command, which runs inside the instance. There it can reach what no client can, such as the
// server that a database's image starts to initialise its data, and stops again.
func (c *Check) paceFirstStart(component *plan.Component, image engine.Image) {
	c.firstInterval = min(cmp.Or(time.Duration(component.Health.Interval), image.CheckInterval), longestFirstInterval)
	if component.HasData() {
		c.firstSettle = settleTime
	}
}

// retriesTime returns how long a start takes to use up its retries.
func (c Check) retriesTime() time.Duration {
	return c.startPeriod + time.Duration(c.retries)*c.interval
}

func (c Check) once(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return c.probe(ctx)
}

// AwaitReady checks until the instance passes, or its time to start is up, or it has used up the retries that are stated.
// Checks come in quick succession, but in a component's first start a command keeps to its interval.
func (c Check) AwaitReady(ctx context.Context, first bool) error {
	if !first {
		c.firstInterval, c.firstSettle = 0, 0
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, c.startTimeout)
	defer cancel()

	last := errors.New("it was never checked")
	pause := firstPause
	bus.Sleep(ctx, min(c.firstInterval, c.startTimeout/2))
	for failures := 0; ctx.Err() == nil; {
		err := c.passesFor(ctx, c.firstSettle)
		if err == nil {
			return nil
		}
		if failures == 0 || ctx.Err() == nil {
			last = err
		}
		failures++
		if c.retries > 0 && failures >= c.retries && time.Since(began) >= c.retriesTime() {
			return fmt.Errorf("has used up the %d retries of its check (%w)", c.retries, last)
		}
		bus.Sleep(ctx, max(pause, c.firstInterval))
		pause = min(pause+pause/4, longestPause)
	}
	return fmt.Errorf("was not ready after %v (%w)", spec.Duration(c.startTimeout), last)
}

// passesFor checks again and again for a time, or until ctx ends, and returns the first failure.
func (c Check) passesFor(ctx context.Context, d time.Duration) error {
	if err := c.once(ctx); err != nil {
		return err
	}
	for until := time.Now().Add(d); time.Now().Before(until) && bus.Sleep(ctx, longestPause); {
		if err := c.once(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// awaitFailure checks until the instance has failed often enough in a row, or ctx ends.
func (c Check) awaitFailure(ctx context.Context) error {
	for failures := 0; bus.Sleep(ctx, c.interval); {
		err := c.once(ctx)
		if err == nil {
			failures = 0
			continue
		}
		failures++
		if failures == cmp.Or(c.retries, defaultRetries) {
			return fmt.Errorf("failed %d checks in a row (%w)", failures, err)
		}
	}
	return nil
}

// Watch passes each change of an instance's health to verdict, until ctx ends or there is no more to check.
func (c Check) Watch(ctx context.Context, healthy bool, verdict func(failure error)) {
	patient := c
	patient.retries = 0 // a slow start after a crash, such as a database's recovery, must not be cut short by a restart
	for !healthy || c.continuous {
		var failure error
		if healthy {
			failure = c.awaitFailure(ctx)
		} else {
			failure = patient.AwaitReady(ctx, false)
		}
		if ctx.Err() != nil {
			return
		}
		verdict(failure)
		healthy = failure == nil
	}
}
