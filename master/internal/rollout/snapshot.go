package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// resumePoll spaces the looks at a service that a snapshot has stopped.
const resumePoll = 100 * time.Millisecond

// Snapshot takes one, and returns once what it stopped is running again, whether or not it has succeeded.
func (c *Coordinator) Snapshot(ctx context.Context, req subjects.ServiceRequest) (result subjects.Result, err error) {
	c.Fleet.AwaitReports(ctx)
	record, _ := c.State.Services.Get(req.Service)
	before := c.Fleet.Presence(record.DataNode).Services[req.Service]
	result, err = c.takeSnapshot(ctx, req.Service)
	if late := c.awaitResumed(ctx, record.DataNode, before); late != nil {
		operation.Report(ctx, &result, subjects.Step{Name: "resume", Status: subjects.StepWarning, Detail: late.Error()})
	}
	return result, err
}

// takeSnapshot copies a service's volumes to the master, or has its node send them to its repository.
// That may take days, so it does not keep the service's turn: the node sees to it that the data stays the same.
func (c *Coordinator) takeSnapshot(ctx context.Context, service string) (result subjects.Result, err error) {
	result.Service = service
	var offsite *state.Service
	err = c.inTurn(ctx, service, func() (err error) {
		if v := c.view(service); v.CheckData() == nil && v.Record.Current.Definition.Snapshot.Repository != "" {
			offsite = &v.Record
			return nil
		}
		result, err = c.Snapshots.Take(ctx, service, cmp.Or(bus.Caller(ctx), subjects.Master))
		return err
	})
	if offsite == nil {
		return result, err
	}
	return c.Snapshots.Offsite.Take(ctx, *offsite)
}

// awaitResumed waits until the instances that ran in an earlier report do so again, or will not.
func (c *Coordinator) awaitResumed(ctx context.Context, node string, before subjects.Observation) error {
	if before.Running() == 0 {
		return nil
	}
	for deadline := time.Now().Add(c.DeployTimeout); ; {
		if err := c.Fleet.Refresh(ctx, node); err != nil {
			return fmt.Errorf("it is not known whether %s runs again: %w", before.Name, err)
		}
		late := notResumed(before, c.Fleet.Presence(node).Services[before.Name])
		if late == nil {
			return nil
		}
		hasEnded := late.CrashLoop || late.State == subjects.StateStopped
		if hasEnded || time.Now().After(deadline) || !bus.Sleep(ctx, resumePoll) {
			return fmt.Errorf("%s/%s is still %s: %s; see mcp logs %[1]s", before.Name, late.Component, late.State, late.Reason)
		}
	}
}

// notResumed returns an instance that was running and is not now. After another change to the service there is none.
func notResumed(before, now subjects.Observation) *subjects.Instance {
	if now.Stamp != before.Stamp {
		return nil
	}
	for _, i := range now.Instances {
		wasRunning := slices.ContainsFunc(before.Instances, func(old subjects.Instance) bool {
			return old.Component == i.Component && old.State == subjects.StateRunning
		})
		if wasRunning && i.State != subjects.StateRunning {
			return &i
		}
	}
	return nil
}
