package rollout

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// publicRoutes returns the routes that edges should serve for a target, which may be nil.
func publicRoutes(t *state.Target) []subjects.Route {
	if t == nil {
		return nil
	}
	return t.PublicRoutes(t.Nodes)
}

// setUpEdges has every edge serve the running target's public routes, and try
// them. An edge that is away is a warning, as long as another serves.
func (ch *change) setUpEdges(ctx context.Context) error {
	running := ch.record().Running()
	routes := publicRoutes(running)
	if len(routes) == 0 {
		ch.step(ctx, "edge", subjects.StepSkipped, "")
		return nil
	}
	edges := ch.state.Edges()
	ch.fleet.Introduce(ctx, slices.Concat(edges, running.Nodes)...)
	var answers []answer
	for _, route := range routes {
		some, err := ch.setUp(ctx, route, edges)
		if err != nil {
			return err
		}
		answers = append(answers, some...)
	}
	return ch.judge(ctx, "edge", "does not serve", answers)
}

// judge ends a step by nodes' answers. A node that is away is a warning, as long as another answered.
func (ch *change) judge(ctx context.Context, step, fails string, answers []answer) error {
	var failures []error
	var away []string
	for _, a := range answers {
		switch {
		case a.err == nil && a.status.URL != "" && a.status.RedirectTo == "" && !slices.Contains(ch.result.URLs, a.status.URL):
			ch.result.URLs = append(ch.result.URLs, a.status.URL)
		case subjects.CodeOf(a.err) == subjects.CodeUnreachable:
			away = append(away, a.node)
		case a.err != nil:
			failures = append(failures, fmt.Errorf("%s %s %s: %w", a.node, fails, a.route, a.err))
		}
	}
	allAway := len(away) == len(answers)
	slices.Sort(away)
	if away = slices.Compact(away); allAway {
		failures = append(failures, fmt.Errorf("no node that would serve it is reachable (%s)", strings.Join(away, ", ")))
	}
	switch {
	case len(failures) > 0:
		ch.step(ctx, step, subjects.StepFailed, "")
	case len(away) > 0:
		ch.step(ctx, step, subjects.StepWarning, "unreachable, and to be set up on return: "+strings.Join(away, ", "))
	default:
		ch.step(ctx, step, subjects.StepOK, "")
	}
	warned := map[string]bool{}
	for _, a := range answers {
		if a.status.Warning != "" {
			ch.step(ctx, step, subjects.StepWarning, a.node+": "+a.status.Warning)
		}
		if s := a.status; a.err == nil && s.CertProblem != "" && !warned[s.Hostname] {
			warned[s.Hostname] = true
			ch.step(ctx, "certificate", subjects.StepWarning, fmt.Sprintf("%s serves %s with its %s certificate for now: %s", a.node, s.Hostname, s.CertSource, s.CertProblem))
		}
	}
	return errors.Join(failures...)
}

// settleEdges writes the routes that are missing, and removes those that the service has dropped.
func (ch *change) settleEdges(ctx context.Context) error {
	record := ch.record()
	routes := publicRoutes(record.Running())
	var errs []error
	for _, route := range routes {
		route.Paused = record.Transfer.Holds() && route.Nodes != nil
		if _, held := ch.heldRoute(route.Key()); !ch.isStored(route) || held && len(ch.fleet.Held(ch.name)) == 0 {
			_, err := ch.setUp(ctx, route, ch.state.Edges())
			errs = append(errs, err)
		}
	}
	for _, stored := range ch.state.RoutesOf.Get(ch.name) {
		wanted := slices.ContainsFunc(routes, func(r subjects.Route) bool { return r.Key() == stored.Key() })
		if !stored.Tombstone && !wanted {
			errs = append(errs, ch.takeDown(ctx, stored.Route, ch.state.Edges()))
		}
	}
	return errors.Join(errs...)
}

func (c *Coordinator) isStored(route subjects.Route) bool {
	stored, _ := c.state.EdgeRoutes.Get(route.Key())
	return !stored.Tombstone && reflect.DeepEqual(stored.Route, route)
}

// An answer is one node's reply about one route.
type answer struct {
	node, route string
	status      subjects.RouteStatus
	err         error
}

// setUp records a route and sends it to nodes.
func (ch *change) setUp(ctx context.Context, route subjects.Route, nodes []string) ([]answer, error) {
	entry, err := ch.recordRoute(route)
	if err != nil {
		return nil, err
	}
	return ch.send(ctx, entry, nodes), nil
}

// recordRoute keeps the debt of a node that owes the route's removal and will not serve it again.
func (ch *change) recordRoute(route subjects.Route) (subjects.RouteEntry, error) {
	stamp, err := ch.state.NewStamp()
	entry := subjects.RouteEntry{Stamp: stamp, Route: route}
	if err != nil {
		return entry, err
	}
	return entry, ch.state.EdgeRoutes.Update(route.Key(), func(r *state.EdgeRoute) error {
		servers := ch.servers(route)
		r.RouteEntry, r.Owed = entry, slices.DeleteFunc(r.Owed, func(node string) bool { return slices.Contains(servers, node) })
		return nil
	})
}

func (ch *change) send(ctx context.Context, entry subjects.RouteEntry, nodes []string) []answer {
	return ch.askAll(ctx, entry.Route, nodes, func(ctx context.Context, node string) (subjects.RouteStatus, error) {
		return fleet.Call(ctx, ch.fleet, subjects.EdgeSetup, node, entry)
	})
}

// takeDown records a route's tombstone and sends it to nodes.
func (ch *change) takeDown(ctx context.Context, route subjects.Route, nodes []string) error {
	stamp, err := ch.state.NewStamp()
	if err != nil {
		return err
	}
	entry := subjects.RouteEntry{Stamp: stamp, Tombstone: true, Route: route}
	err = ch.state.EdgeRoutes.Update(route.Key(), func(r *state.EdgeRoute) error {
		switch {
		case r.Generation != 0 && r.Service != route.Service:
			nodes = nil // another service has taken the name since
		case len(nodes)+len(r.Owed) == 0:
			return kv.ErrDelete
		default:
			r.RouteEntry, r.Owed = entry, slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Owed, nodes))))
		}
		return nil
	})
	if err != nil {
		return err
	}
	var errs []error
	for _, a := range ch.askAll(ctx, route, nodes, func(ctx context.Context, node string) (none subjects.RouteStatus, err error) {
		if _, err := fleet.Call(ctx, ch.fleet, subjects.EdgeRemove, node, entry); err != nil {
			return none, err
		}
		return none, ch.state.Confirm(node, subjects.Head{Stamp: stamp, Kind: subjects.KindRoute, Name: route.Key()})
	}) {
		if subjects.CodeOf(a.err) == subjects.CodeUnreachable {
			ch.step(ctx, "edge", subjects.StepWarning, fmt.Sprintf("%s is unreachable and will remove %s when it returns; see mcp status", a.node, route.Key()))
		} else if a.err != nil {
			errs = append(errs, fmt.Errorf("remove %s from %s: %w", route.Key(), a.node, a.err))
		}
	}
	return errors.Join(errs...)
}

// askAll asks nodes at once. One that fails, or that held a route, is synced later.
func (ch *change) askAll(ctx context.Context, route subjects.Route, nodes []string, ask func(context.Context, string) (subjects.RouteStatus, error)) []answer {
	ctx, cancel := context.WithTimeout(ctx, ch.cfg.EdgeTimeout)
	defer cancel()
	answers := make([]answer, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() {
			status, err := ask(ctx, node)
			if err != nil || len(ch.fleet.Presence(node).HeldRoutes) > 0 {
				ch.fleet.Resync(node)
			}
			answers[i] = answer{node, route.Key(), status, err}
		})
	}
	asking.Wait()
	return answers
}
