package rollout

import (
	"context"
	"slices"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/place"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const actionMove = "move"

// move runs the same revision on other nodes in place of as many of leaving as it can.
func (ch *change) move(ctx context.Context, leaving []string) error {
	running := ch.record().Running()
	if running == nil {
		return nil
	}
	leaving = slices.DeleteFunc(slices.Clone(leaving), func(node string) bool { return !slices.Contains(running.Nodes, node) })
	if len(leaving) == 0 {
		return nil
	} else if why := ch.bound(running, leaving[0]); why != "" {
		return subjects.Errorf(subjects.CodeUnsupported, "%s", why)
	}
	if err := ch.beginMove(running, leaving); err != nil {
		return err
	}
	return ch.roll(ctx)
}

func (ch *change) beginMove(running *state.Target, leaving []string) error {
	ch.admitting.Lock()
	defer ch.admitting.Unlock()
	ch.unfit = running.Unfit
	nodes, err := place.Replace(running.Definition, running.Nodes, leaving, ch.candidates())
	if err != nil {
		return subjects.Errorf(subjects.CodeRefused, "%v", err)
	}
	return ch.begin(actionMove, running.Workload, nodes)
}

// linger gives internal clients the time that they may still have a name's old address, before a node that is there stops answering to it.
func (ch *change) linger(ctx context.Context, old, now *state.Target) {
	if old != nil && slices.ContainsFunc(old.Definition.Routes(), func(r spec.Route) bool { return !r.Public }) &&
		slices.ContainsFunc(old.Nodes, func(node string) bool {
			return !slices.Contains(now.Nodes, node) && ch.fleet.Presence(node).Connected()
		}) {
		bus.Sleep(ctx, names.CacheTime)
	}
}
