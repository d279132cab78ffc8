package agent

import (
	"context"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// commands binds every call that a node answers to its handler.
func (a *agent) commands() *bus.Mux {
	mux := bus.NewMux(subjects.ScopeNode, a.cfg.Log)
	bus.Handle(mux, subjects.HealthCheck, func(ctx context.Context, _ subjects.Empty) (subjects.Heartbeat, error) { return a.heartbeat(ctx), nil })
	bus.Handle(mux, subjects.AssignmentList, paged(a.heads, func(h subjects.Head) string { return h.Kind + " " + h.Name }))
	bus.Handle(mux, subjects.AssignmentSync, a.sync)

	bus.Handle(mux, subjects.ImagePull, a.services.Pull)
	bus.Handle(mux, subjects.ServiceDeploy, a.services.Apply)
	bus.Handle(mux, subjects.ServiceUndeploy, func(ctx context.Context, e subjects.ServiceEntry) (subjects.Applied, error) {
		return a.services.Apply(ctx, subjects.ServiceEntry{Stamp: e.Stamp, Service: e.Service, Tombstone: true})
	})
	bus.Handle(mux, subjects.ServiceList, paged(a.services.List, func(o subjects.Observation) string { return o.Name }))

	bus.Handle(mux, subjects.EdgeSetup, a.routes.Setup)
	bus.Handle(mux, subjects.EdgeRemove, a.routes.Remove)
	bus.Handle(mux, subjects.EdgeRoutes, paged(a.routes.List, func(s subjects.RouteStatus) string { return s.Key() }))
	return mux
}

func paged[T any](list func() []T, key func(T) string) func(context.Context, subjects.PageRequest) (subjects.Page[T], error) {
	return func(_ context.Context, req subjects.PageRequest) (subjects.Page[T], error) {
		return bus.PageOf(list(), key, req), nil
	}
}
