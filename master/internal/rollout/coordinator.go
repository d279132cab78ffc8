// Package rollout carries out what package plan decides about services. It has the
// turns, the calls and the timeouts, and decides nothing itself. Start at execute.go.
package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/routes"
	"github.com/metacircular/mcp/master/internal/snapshots"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A Coordinator carries out the changes to every service. Those to one service take turns.
type Coordinator struct {
	State     *state.State
	Fleet     *fleet.Fleet
	Planner   *plan.Fleet
	Zone      *names.Zone
	Routes    *routes.Routes
	Snapshots *snapshots.Snapshots
	Turns     *operation.Turns
	Log       *slog.Logger

	DeployTimeout, UndeployTimeout time.Duration
	Healing                        plan.Healing

	requests operation.Turns // see AwaitEarlier
	waiting  atomic.Value    // the healer's notices
}

// AwaitEarlier waits until the earlier requests about a service are over. Later ones wait for done.
//
// The service's turn is not enough for that, since a request may first wait for other things, such as its secrets' turns, and be
// overtaken there. So this comes before any of those, and is never called in the turn of a secret or a service.
func (c *Coordinator) AwaitEarlier(ctx context.Context, service string) (done func(), err error) {
	return c.requests.Take(ctx, service)
}

// inTurn runs do in a service's turn.
func (c *Coordinator) inTurn(ctx context.Context, service string, do func() error) error {
	if err := spec.CheckName(service); err != nil {
		return subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	c.Fleet.AwaitReports(ctx)
	release, err := c.Turns.Take(ctx, service)
	if err != nil {
		return err
	}
	defer release()
	if err := c.catchUp(ctx, service); err != nil {
		return err
	}
	return do()
}

// catchUp comes before any request. It has the record follow the nodes' copies, and ends a transfer that has left the service stopped.
func (c *Coordinator) catchUp(ctx context.Context, service string) error {
	if !plan.MustCatchUp(c.view(service)) {
		return nil
	}
	_, err := c.carryOn(bus.Quietly(ctx), service, subjects.Master)
	if !c.view(service).Record.Transfer.PausesTraffic() {
		return nil
	}
	return fmt.Errorf("the data of %s is half moved or restored, and nothing else can be done until that is over: %w",
		service, cmp.Or(err, errors.New("see mcp status")))
}

// change waits for the earlier requests and for the service's turn, and carries out the request that it makes then.
func (c *Coordinator) change(
	ctx context.Context, service string, request func() (plan.Request, error),
) (subjects.Result, error) {
	done, err := c.AwaitEarlier(ctx, service)
	if err != nil {
		return subjects.Result{}, err
	}
	defer done()
	return c.changeAs(ctx, bus.Caller(ctx), service, request)
}

// changeAs is change for a caller that has called AwaitEarlier, or that carries out no user's request about this service.
func (c *Coordinator) changeAs(
	ctx context.Context, actor, service string, request func() (plan.Request, error),
) (subjects.Result, error) {
	run := plan.NewRun(service, actor)
	err := c.inTurn(ctx, service, func() error {
		r, err := request()
		if err != nil {
			return err
		}
		return c.execute(ctx, run, run.Ask(r))
	})
	return run.Result, err
}

// carryOn does whatever a service has half done or owed. The caller has its turn.
func (c *Coordinator) carryOn(ctx context.Context, service, actor string) (subjects.Result, error) {
	run := plan.NewRun(service, actor)
	err := c.execute(ctx, run, plan.Next(c.view(service), run))
	return run.Result, err
}

func (c *Coordinator) view(service string) plan.View { return c.Planner.View(service, time.Now()) }

// present returns what a service runs, for which it asks a node that holds it.
func (c *Coordinator) present(ctx context.Context, service string) plan.Present {
	v := c.view(service)
	holder, held := v.Holder()
	if !held {
		return v.Present(bus.Caller(ctx), subjects.Workload{}, nil)
	}
	w, err := fleet.Call(ctx, c.Fleet, subjects.ServiceGet, holder, subjects.ServiceRequest{Service: service})
	return v.Present(bus.Caller(ctx), w, err)
}
