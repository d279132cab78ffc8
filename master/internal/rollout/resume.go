package rollout

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// resumeAll finishes or undoes whatever is half done and that nobody is working on, such as what the last master
// left. It takes those services' turns before it returns, so that it comes before any new request.
func (c *Coordinator) resumeAll(ctx context.Context, work *sync.WaitGroup) {
	routes := map[string]int{}
	for _, r := range c.state.EdgeRoutes.All() {
		if !r.Tombstone {
			routes[r.Service]++
		}
	}
	for _, s := range c.state.Services.All() {
		if c.finished(s, routes[s.Name]) || s.Next == nil && len(c.fleet.Held(s.Name)) > 0 {
			continue
		}
		release, _ := c.tryTurn(s.Name)
		if release == nil {
			continue
		}
		work.Go(func() {
			defer release()
			if err := (&change{Coordinator: c, name: s.Name}).resume(ctx); err != nil {
				c.log.Warn("an interrupted change did not succeed", "service", s.Name, "err", err)
			}
		})
	}
}

// finished reports whether a service's placement and edge routes follow its record.
func (c *Coordinator) finished(s state.Service, storedRoutes int) bool {
	running := s.Running()
	routes := publicRoutes(running)
	if s.Next != nil || s.Transfer != nil || c.owesSecrets(s) || len(routes) != storedRoutes {
		return false
	}
	for _, route := range routes {
		if !c.isStored(route) {
			return false
		}
	}
	placement, _ := c.state.Placements.Get(s.Name)
	live := 0
	for node, slot := range placement.Nodes {
		if slot.Tombstone {
			continue
		}
		if live++; running == nil || slot.Target != running.ID || !slices.Contains(running.Nodes, node) {
			return false
		}
	}
	return running == nil || live == len(running.Nodes)
}

// owesSecrets reports whether a service has secrets that have changed, and that it has not tried.
func (c *Coordinator) owesSecrets(s state.Service) bool {
	running := s.Running()
	return running != nil && c.secretsChanged(running.Workload) && c.secretsChanged(subjects.Workload{Definition: running.Definition, Secrets: s.Tried})
}

func (ch *change) resume(ctx context.Context) error {
	ch.fleet.Settled(ctx)
	if t := ch.record().Transfer; t != nil {
		window, cancel := context.WithTimeout(ctx, returnWindow/3)
		defer cancel()
		ch.fleet.Await(window, t.To)
		if err := ch.endTransfer(ctx); err != nil && ch.record().Next == nil {
			return err
		}
	}
	if next := ch.record().Next; next != nil {
		ch.actor = next.Actor
		window, cancel := context.WithTimeout(ctx, returnWindow)
		defer cancel()
		for _, node := range ch.arriving(next) {
			ch.fleet.Await(window, node)
		}
		if len(ch.fleet.Held(ch.name)) > 0 {
			return ch.abort(ctx, "deploy", errors.New("a node has changed the service since"))
		}
		return ch.roll(ctx)
	}
	err := ch.dropLostNodes(ctx)
	if ch.owesSecrets(ch.record()) {
		ch.actor = subjects.Master
		err = errors.Join(err, ch.rollSecrets(ctx))
	}
	return errors.Join(err, ch.settle(ctx))
}
