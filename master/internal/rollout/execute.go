package rollout

import (
	"context"
	"fmt"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/subjects"
)

// retryDelay spaces the attempts at a node that does not answer.
const retryDelay = 250 * time.Millisecond

// execute does a run's steps, from the first, until the planner says that it is done.
// It stops early if the store fails or the master stops. What is left is then in the record, for a later run.
func (c *Coordinator) execute(ctx context.Context, run *plan.Run, step plan.Step) error {
	e := &execution{Coordinator: c, service: run.Result.Service, run: run}
	defer e.endCopy()
	for {
		if done, ok := step.(plan.Done); ok {
			return done.Err
		}
		c.Log.Debug("step", "service", e.service, "do", step)
		answer, err := e.do(ctx, step)
		if ctx.Err() != nil {
			return operation.ErrStopping
		}
		if err != nil {
			return err
		}
		run.Note(step, answer)
		step = plan.Next(c.view(e.service), run)
	}
}

// An execution is a run, with what its steps have open.
type execution struct {
	*Coordinator
	service string
	run     *plan.Run
	copy    *liveCopy
	// lookups waits for what is wrong with the public hostnames. They begin with the rollout, to cost it no time.
	lookups func() []string
}

// do does one step. How that went is in the answer; the error is the store's.
func (e *execution) do(ctx context.Context, step plan.Step) (answer plan.Answer, err error) {
	switch s := step.(type) {
	case plan.Admit:
		answer.Err, err = e.admit(ctx, s)
	case plan.Save:
		err = e.save(ctx, s)
	case plan.Assign:
		answer.Applied, answer.Err = e.assign(ctx, s)
	case plan.SetRoute:
		answer.Edges, answer.Err = e.setRoute(ctx, s)
	case plan.Pull:
		answer.Pulled, answer.Err = e.Pull(ctx, s.Node, s.Request)
	case plan.Work:
		answer.Err = e.work(ctx, s)
	case plan.Undo:
		answer.Err = e.undo(ctx, s)
	case plan.Copy:
		answer.Err = e.copyData(ctx, s)
	case plan.Publish:
		answer.Warnings = e.publish(ctx, s)
	case plan.Wait:
		e.wait(ctx, s)
	case plan.Tell:
		e.tell(ctx, s)
	default:
		err = fmt.Errorf("the step %q is unknown", step)
	}
	return answer, err
}

func (e *execution) admit(ctx context.Context, s plan.Admit) (refusal, err error) {
	e.Turns.Admitting.Lock()
	defer e.Turns.Admitting.Unlock()
	save, refusal := e.run.Admission(e.view(e.service), s)
	if refusal != nil || save.IsEmpty() {
		return refusal, nil
	}
	if err := e.save(ctx, save); err != nil {
		return nil, err
	}
	e.run.Note(save, plan.Answer{})
	return nil, nil
}

func (e *execution) save(ctx context.Context, s plan.Save) error {
	if err := e.State.SaveService(ctx, s.Record, s.Archive); err != nil {
		return err
	}
	if next := s.Record.Next; next != nil && e.lookups == nil && next.Action != plan.ActionMove {
		e.lookups = e.Zone.Warnings(ctx, next.PublicRoutes(next.Nodes))
	}
	e.tell(ctx, s.Tell)
	return nil
}

func (e *execution) tell(ctx context.Context, s plan.Tell) {
	for _, step := range s.Steps {
		bus.Report(ctx, step)
	}
	for _, event := range s.Events {
		e.State.Emit(event)
	}
}

func (e *execution) assign(ctx context.Context, s plan.Assign) (subjects.Applied, error) {
	seen := e.Fleet.Presence(s.Node).Services[e.service].Stamp
	entry, err := e.State.Assign(e.service, s.Node, s.Target, e.view(e.service).JobDuty(s), seen)
	if err != nil {
		return subjects.Applied{}, err
	}
	ctx, cancel := e.budgetFor(ctx, s)
	defer cancel()
	applied, err := e.deliver(ctx, s.Node, entry)
	giveUp := time.Now().Add(plan.ReturnWindow)
	for s.Patient && subjects.CodeOf(err) == subjects.CodeUnreachable && time.Now().Before(giveUp) && bus.Sleep(ctx, retryDelay) {
		applied, err = e.deliver(ctx, s.Node, entry)
	}
	return applied, err
}

func (e *execution) budgetFor(ctx context.Context, s plan.Assign) (context.Context, context.CancelFunc) {
	switch {
	case s.CatchesUp:
		return withBudget(ctx, "undeploy", e.UndeployTimeout)
	case s.Target != "":
		return withBudget(ctx, "deploy", e.DeployTimeout)
	}
	return context.WithCancel(ctx) // a transfer waits for its stop, however long a stop_timeout is
}

// deliver sends an entry, and reads the node's report after it. One that does not arrive is left to the node's next sync.
func (e *execution) deliver(ctx context.Context, node string, entry subjects.ServiceEntry) (subjects.Applied, error) {
	call := subjects.ServiceDeploy
	if entry.Tombstone {
		call = subjects.ServiceUndeploy
	}
	applied, err := fleet.Call(ctx, e.Fleet, call, node, entry)
	if subjects.CodeOf(err) == subjects.CodeUnreachable {
		e.Fleet.Resync(node)
		return applied, err
	}
	e.refresh(ctx, node)
	return applied, err
}

// refresh reads a node's report now, or else has that done as soon as it can be.
func (c *Coordinator) refresh(ctx context.Context, node string) {
	if err := c.Fleet.Refresh(ctx, node); err != nil {
		c.Fleet.Resync(node)
	}
}

func (e *execution) setRoute(ctx context.Context, s plan.SetRoute) ([]plan.EdgeAnswer, error) {
	if s.Remove {
		return e.Routes.Unset(ctx, s.Route)
	}
	return e.Routes.Set(ctx, s.Route)
}

// Pull has a node fetch an image, for as long as that makes progress.
func (c *Coordinator) Pull(ctx context.Context, node string, req subjects.PullRequest) (subjects.PullReply, error) {
	limited, cancel := withBudget(ctx, "deploy", c.DeployTimeout)
	defer cancel()
	rep, err := fleet.Call(limited, c.Fleet, subjects.ImagePull, node, req)
	if err != nil && limited.Err() != nil { // the node is there, but its answer is not
		return rep, fmt.Errorf("the node reported no progress until %w", context.Cause(limited))
	}
	return rep, err
}

func (e *execution) publish(ctx context.Context, s plan.Publish) (warnings []string) {
	if err := e.Zone.Publish(ctx, e.service); err != nil {
		warnings = append(warnings, err.Error())
	}
	if s.CheckDNS && e.lookups != nil {
		warnings = append(warnings, e.lookups()...)
		e.lookups = nil
	}
	return warnings
}

func (e *execution) wait(ctx context.Context, s plan.Wait) {
	ctx, cancel := context.WithTimeout(ctx, s.Limit)
	defer cancel()
	if s.Node == "" {
		<-ctx.Done()
		return
	}
	e.Fleet.Await(ctx, s.Node)
}
