package agent

import (
	"context"
	"fmt"
	"net"

	"github.com/metacircular/mcp/agent/internal/direct"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// commands binds every call that a node answers to its handler.
func (a *agent) commands() *bus.Mux {
	mux := bus.NewMux(subjects.ScopeNode, a.cfg.Log)
	mux.Version, mux.Authorize = a.cfg.Version, a.checkCall
	bus.Handle(mux, subjects.NodeProgram, a.program)
	bus.Handle(mux, subjects.NodeUpgrade, a.upgrade)
	bus.Handle(mux, subjects.HealthCheck, func(ctx context.Context, _ subjects.Empty) (subjects.Heartbeat, error) {
		return a.heartbeat(ctx), nil
	})
	bus.Handle(mux, subjects.AssignmentList, paged(a.heads, func(h subjects.Head) string { return h.Kind + " " + h.Name }))
	bus.Handle(mux, subjects.AssignmentSync, a.sync)

	bus.Handle(mux, subjects.ImagePull, a.services.Pull)
	bus.Handle(mux, subjects.ImageCheck, a.services.CheckImage)
	bus.Handle(mux, subjects.ServiceDeploy, a.services.Apply)
	bus.Handle(mux, subjects.ServiceUndeploy, func(ctx context.Context, e subjects.ServiceEntry) (subjects.Applied, error) {
		return a.services.Apply(ctx, subjects.ServiceEntry{Stamp: e.Stamp, Service: e.Service, Tombstone: true, Data: e.Data,
			LetJobsEnd: e.LetJobsEnd, Interim: e.Interim})
	})
	bus.Handle(mux, subjects.ServiceList, paged(a.services.List, func(o subjects.Observation) string { return o.Name }))

	bus.Handle(mux, subjects.ServiceGet, a.services.Get)
	bus.Handle(mux, subjects.ServiceLogs, a.services.Logs)
	bus.Handle(mux, subjects.LogsPurge, a.services.PurgeLogs)
	bus.Handle(mux, subjects.ServiceExec, a.services.Exec)
	bus.Handle(mux, subjects.ServiceForward, a.services.Forward)
	bus.Handle(mux, subjects.ServiceRun, a.services.Run)
	bus.Handle(mux, subjects.ServicePurge, a.services.Purge)
	bus.Handle(mux, subjects.VolumeWork, a.services.Work)
	bus.Handle(mux, subjects.VolumeUndo, a.services.Undo)
	bus.Handle(mux, subjects.SnapshotTake, a.services.TakeSnapshot)
	bus.Handle(mux, subjects.RepositoryTry, a.services.TryRepository)
	bus.Handle(mux, subjects.VolumeFile, a.services.File)
	bus.Handle(mux, subjects.ContainerDescribe, a.describe)
	bus.Handle(mux, subjects.NodeReach, func(ctx context.Context, req subjects.NodeRequest) (subjects.Reached, error) {
		return subjects.Reached{Reached: a.network.Reaches(ctx, req.Name)}, nil
	})
	bus.Handle(mux, subjects.NodePaths, paged(a.network.Paths, func(p subjects.Path) string { return p.To }))
	bus.Handle(mux, subjects.NodeTop,
		func(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.InstanceUsage], error) {
			return bus.PageOf(a.services.Top(ctx), func(u subjects.InstanceUsage) string { return u.Service }, req), nil
		})
	bus.Handle(mux, subjects.NodeTraffic,
		func(_ context.Context, req subjects.ServiceRequest) (subjects.Page[subjects.Sample], error) {
			return subjects.Page[subjects.Sample]{Items: a.proxy.Samples(req.Service)}, nil
		})
	bus.Handle(mux, subjects.NamesSync, a.names.Sync)
	bus.Handle(mux, subjects.ACMEChallenge, a.certs.SetChallenge)
	bus.Handle(mux, subjects.NodeCerts, paged(a.certs.List, func(c subjects.Certificate) string { return c.Name }))
	bus.Handle(mux, subjects.EdgeCheck, a.routes.Check)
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

// serveAdmin answers an admin on the node's address. An entry that it has stored is carried out even if the admin leaves.
func (a *agent) serveAdmin(ctx context.Context, conn net.Conn, user string) {
	if a.stopping.Load() {
		fmt.Fprintln(conn, "its agent is stopping; try again")
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.services.Context(), cancel)()
	node := direct.Node{
		Name:     a.id.Node,
		Role:     a.id.Role,
		Services: a.services,
		Zone:     func() string { return a.network.Fleet().Zone },
		Emit:     a.events.Emit,
	}
	mux := node.Mux(a.cfg.Log)
	mux.Authorize = a.checkCall
	bus.Handle(mux, subjects.FeatureList, a.listFeatures)
	if err := bus.ServeDirect(ctx, conn, user, mux); err != nil {
		a.cfg.Log.Warn("could not serve an admin", "user", user, "err", err)
	}
}
