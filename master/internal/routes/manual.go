package routes

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const maxBackendCA = 64 << 10

// Add sets up a manual route, to something that mcp does not run. Its nodes try the backend before it is recorded.
func (r *Routes) Add(ctx context.Context, asked subjects.Route) (result subjects.Result, err error) {
	route, release, err := r.begin(ctx, asked)
	if err != nil {
		return result, err
	}
	defer release()
	if err := checkBackend(route.Backend); err != nil {
		return result, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	if err := r.Planner.AdmitRoute(route); err != nil {
		return result, err
	}
	steps, _, err := plan.JudgeEdges("backend", "cannot use the backend of", r.tryBackend(ctx, route))
	operation.Report(ctx, &result, steps...)
	if err != nil {
		return result, subjects.Errorf(subjects.CodeRefused, "%v; nothing was changed", err)
	}

	entry, err := r.record(route)
	if err != nil {
		return result, err
	}
	_ = r.Zone.Publish(ctx, plan.RouteOwner(route)) // MCNS reports its own failures
	r.emit(ctx, subjects.EventRouteAdded, route, fmt.Sprintf("the route %s leads to %s", route.Key(), route.Backend.Address()))
	steps, result.URLs, err = plan.JudgeEdges("route", "does not serve", r.send(ctx, entry))
	operation.Report(ctx, &result, steps...)
	return result, err
}

// Remove removes a manual route.
func (r *Routes) Remove(ctx context.Context, asked subjects.Route) (result subjects.Result, err error) {
	asked, release, err := r.begin(ctx, asked)
	if err != nil {
		return result, err
	}
	defer release()
	route, err := r.Planner.FindManualRoute(asked)
	if err != nil {
		return result, err
	}
	answers, err := r.Unset(ctx, route)
	if err != nil {
		return result, err
	}
	warnings, err := plan.JudgeRemoval(answers)
	operation.Report(ctx, &result, warnings...)
	if err != nil {
		return result, err
	}
	r.emit(ctx, subjects.EventRouteRemoved, route, "the route "+route.Key()+" was removed")
	detail := fmt.Sprintf("%s on %s", route.Hostname, cmp.Or(route.On, "every edge"))
	operation.Report(ctx, &result, subjects.Step{Name: "remove", Status: subjects.StepOK, Detail: detail})
	return result, nil
}

// begin puts a route in canonical form, and waits for its turn.
func (r *Routes) begin(ctx context.Context, asked subjects.Route) (route subjects.Route, release func(), err error) {
	route = subjects.Route{
		Hostname: spec.NormalHostname(asked.Hostname),
		Port:     cmp.Or(asked.Port, spec.HTTPSPort),
		Mode:     spec.ModeL7,
		Backend:  asked.Backend,
		On:       asked.On,
		Internal: asked.Internal,
	}
	route.Needs = subjects.NeedsOf(route)
	if err := spec.CheckHostname(route.Hostname); err != nil {
		return route, nil, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	if err := spec.CheckPort(route.Port); err != nil {
		return route, nil, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	release, err = r.Turns.Take(ctx, plan.RouteOwner(route))
	r.Fleet.AwaitReports(ctx)
	return route, release, err
}

func checkBackend(b *subjects.Backend) error {
	if b == nil {
		return errors.New("the route has no backend")
	}
	if b.Master {
		return errors.New("only [dashboard] in the master's file makes a route to the master")
	}
	b.Hostname, b.ServerName = strings.Trim(spec.NormalHostname(b.Hostname), "[]"), spec.NormalHostname(b.ServerName)
	if b.CA != "" && !isCertificates(b.CA) {
		return fmt.Errorf("the backend's CA must be certificates in PEM, with no key and of %d KiB at most", maxBackendCA>>10)
	}
	return bus.CheckAddress(b.Address())
}

func isCertificates(text string) bool {
	return len(text) <= maxBackendCA && !strings.Contains(text, "PRIVATE KEY") &&
		x509.NewCertPool().AppendCertsFromPEM([]byte(text))
}

func (r *Routes) tryBackend(ctx context.Context, route subjects.Route) []plan.EdgeAnswer {
	nodes := r.State.ServersOf(route)
	r.Fleet.Introduce(ctx, nodes...)
	return r.askAll(ctx, route, nodes, func(ctx context.Context, node string) (none subjects.RouteStatus, err error) {
		checked, err := fleet.Call(ctx, r.Fleet, subjects.EdgeCheck, node, route)
		if err != nil {
			return none, err
		}
		return none, checked.Err()
	})
}

func (r *Routes) record(route subjects.Route) (subjects.RouteEntry, error) {
	r.Turns.Admitting.Lock()
	defer r.Turns.Admitting.Unlock()
	if err := r.Planner.AdmitRoute(route); err != nil { // the fleet may have changed while the backend was tried
		return subjects.RouteEntry{}, err
	}
	return r.State.PutRoute(route)
}

func (r *Routes) emit(ctx context.Context, kind string, route subjects.Route, message string) {
	data := map[string]string{"hostname": route.Hostname}
	r.State.Emit(subjects.Event{Kind: kind, Node: route.On, Actor: bus.Caller(ctx), Message: message, Data: data})
}
