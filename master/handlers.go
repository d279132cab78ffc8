package master

import (
	"log/slog"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/alert"
	"github.com/metacircular/mcp/master/internal/dashboard"
	"github.com/metacircular/mcp/master/internal/feed"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/images"
	"github.com/metacircular/mcp/master/internal/issue"
	"github.com/metacircular/mcp/master/internal/members"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/offsite"
	"github.com/metacircular/mcp/master/internal/records"
	"github.com/metacircular/mcp/master/internal/rollout"
	"github.com/metacircular/mcp/master/internal/routes"
	"github.com/metacircular/mcp/master/internal/secrets"
	"github.com/metacircular/mcp/master/internal/snapshots"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/master/internal/stream"
	"github.com/metacircular/mcp/master/internal/updates"
	"github.com/metacircular/mcp/master/internal/users"
	"github.com/metacircular/mcp/master/internal/view"
	"github.com/metacircular/mcp/subjects"
)

// parts are those of a master that leads.
type parts struct {
	server      *server
	store       *kv.Store
	state       *state.State
	view        view.View
	alerts      *alert.Alerts
	nodes       *fleet.Fleet
	operators   *users.Users
	coordinator *rollout.Coordinator
	routes      *routes.Routes
	secrets     *secrets.Secrets
	snapshots   *snapshots.Snapshots
	offsite     *offsite.Repositories
	zone        *names.Zone
	issuer      *issue.Issuer
	records     *records.Keeper
	images      *images.Images
	updates     *updates.Updates
	dashboard   *dashboard.Dashboard
	masters     *members.Members
}

func (p *parts) serve(nc *nats.Conn, log *slog.Logger) (stop func(), err error) {
	var stops []func()
	stopAll := func() {
		for _, stop := range slices.Backward(stops) {
			stop()
		}
	}
	for _, mux := range p.muxes(log) {
		stop, err := mux.Serve(nc, "*")
		if err != nil {
			stopAll()
			return nil, err
		}
		stops = append(stops, stop)
	}
	return stopAll, nil
}

// muxes binds every call that the master answers to its handler.
func (p *parts) muxes(log *slog.Logger) []*bus.Mux {
	nodes, operators, coordinator, zone, issuer := p.nodes, p.operators, p.coordinator, p.zone, p.issuer
	v, events, streams := p.view, feed.Feed{State: p.state, Store: p.store}, stream.Opener{State: p.state, Fleet: nodes}
	api := bus.NewMux(subjects.ScopeAPI, log)
	api.Authorize, api.Version = p.authorize, p.server.cfg.Version
	bus.Handle(api, subjects.FeatureList, p.listFeatures)
	bus.Handle(api, subjects.Deploy, p.deploy)
	bus.Handle(api, subjects.PlanDeploy, p.previewDeploy)
	bus.Handle(api, subjects.FilesMissing, coordinator.MissingFiles)
	bus.Handle(api, subjects.FilesPut, coordinator.PutFiles)
	bus.Handle(api, subjects.Start, coordinator.Start)
	bus.Handle(api, subjects.Stop, coordinator.Stop)
	bus.Handle(api, subjects.Restart, coordinator.Restart)
	bus.Handle(api, subjects.Maintain, coordinator.Maintain)
	bus.Handle(api, subjects.Show, coordinator.Show)
	bus.Handle(api, subjects.ShowRevision, coordinator.ShowRevision)
	bus.Handle(api, subjects.Rollback, coordinator.Rollback)
	bus.Handle(api, subjects.History, v.History)
	bus.Handle(api, subjects.Adopt, coordinator.Adopt)
	bus.Handle(api, subjects.Purge, coordinator.Purge)
	bus.Handle(api, subjects.Undeploy, coordinator.Undeploy)
	bus.Handle(api, subjects.PS, v.PS)
	bus.Handle(api, subjects.Notices, v.Notices)
	bus.Handle(api, subjects.EdgeList, v.Edges)
	bus.Handle(api, subjects.EdgeStatus, v.EdgeStatus)
	bus.Handle(api, subjects.List, v.List)
	bus.Handle(api, subjects.Status, v.Status)
	bus.Handle(api, subjects.RouteList, v.Routes)
	bus.Handle(api, subjects.RouteAdd, p.routes.Add)
	bus.Handle(api, subjects.RouteRemove, p.routes.Remove)
	bus.Handle(api, subjects.Logs, streams.Logs)
	bus.Handle(api, subjects.LogsWhere, streams.LogsWhere)
	bus.Handle(api, subjects.Exec, streams.Exec)
	bus.Handle(api, subjects.Forward, (&stream.Forwarder{Opener: streams}).Forward)
	bus.Handle(api, subjects.Run, streams.Run)
	bus.Handle(api, subjects.JobList, v.Jobs)
	bus.Handle(api, subjects.File, streams.File)
	bus.Handle(api, subjects.DNSList, zone.List)
	bus.Handle(api, subjects.DNSCheck, zone.Check)
	bus.Handle(api, subjects.CertList, issuer.List)
	bus.Handle(api, subjects.CertAdd, issuer.Add)
	bus.Handle(api, subjects.CertRemove, issuer.Remove)
	bus.Handle(api, subjects.CertRetry, issuer.Retry)
	bus.Handle(api, subjects.SealKey, issuer.SealKey)
	bus.Handle(api, subjects.UserAdd, operators.Add)
	bus.Handle(api, subjects.UserList, operators.List)
	bus.Handle(api, subjects.UserRemove, operators.Remove)
	bus.Handle(api, subjects.DashboardLink, p.dashboard.Link)
	bus.Handle(api, subjects.DashboardSignOut, p.dashboard.Sessions.SignOutAll)
	bus.Handle(api, subjects.SecretSet, p.secrets.Set)
	bus.Handle(api, subjects.SecretList, p.secrets.List)
	bus.Handle(api, subjects.SecretRemove, p.secrets.Remove)
	bus.Handle(api, subjects.SnapshotCreate, coordinator.Snapshot)
	bus.Handle(api, subjects.SnapshotList, p.snapshots.List)
	bus.Handle(api, subjects.SnapshotRead, p.snapshots.Read)
	bus.Handle(api, subjects.RepositoryAdd, p.offsite.Add)
	bus.Handle(api, subjects.RepositoryList, p.offsite.List)
	bus.Handle(api, subjects.RepositoryCheck, p.offsite.Check)
	bus.Handle(api, subjects.RepositoryRemove, p.offsite.Remove)
	bus.Handle(api, subjects.Restore, coordinator.Restore)
	bus.Handle(api, subjects.Migrate, coordinator.Migrate)
	bus.Handle(api, subjects.GoBack, coordinator.GoBack)
	bus.Handle(api, subjects.ImageMissing, p.images.Missing)
	bus.Handle(api, subjects.LayerPut, p.images.PutLayer)
	bus.Handle(api, subjects.ImagePut, p.images.Put)
	bus.Handle(api, subjects.ImageList, p.images.List)
	bus.Handle(api, subjects.ImageRemove, p.images.Remove)
	bus.Handle(api, subjects.OutdatedCheck, p.updates.Check)
	bus.Handle(api, subjects.OutdatedList, p.updates.List)
	bus.Handle(api, subjects.Events, p.store.Events)
	bus.Handle(api, subjects.DurableOpen, events.Open)
	bus.Handle(api, subjects.DurableAck, events.Ack)
	bus.Handle(api, subjects.DurableList, events.List)
	bus.Handle(api, subjects.DurableRemove, events.Remove)
	bus.Handle(api, subjects.AlertList, p.alerts.List)
	bus.Handle(api, subjects.AlertTest, p.alerts.Test)
	bus.Handle(api, subjects.Top, v.Top)
	bus.Handle(api, subjects.Traffic, v.Traffic)
	bus.Handle(api, subjects.PathList, v.Paths)
	bus.Handle(api, subjects.StoreCheck, p.checkStore)
	bus.Handle(api, subjects.MasterList, p.masters.List)
	bus.Handle(api, subjects.NodeCordon, coordinator.Cordon)
	bus.Handle(api, subjects.NodeUncordon, coordinator.Uncordon)
	bus.Handle(api, subjects.NodeDrain, coordinator.Drain)
	bus.Handle(api, subjects.AgentList, v.Agents)
	bus.Handle(api, subjects.AgentGet, v.Agent)
	bus.Handle(api, subjects.AgentUpgrade, streams.Upgrade)
	bus.Handle(api, subjects.NodeAdd, nodes.Add)
	bus.Handle(api, subjects.NodeList, v.Nodes)
	bus.Handle(api, subjects.NodeRemove, coordinator.RemoveNode)

	rpc := bus.NewMux(subjects.ScopeRPC, log)
	bus.Handle(rpc, subjects.Register, nodes.Register)
	bus.Handle(rpc, subjects.EventLast, events.Last)
	bus.Handle(rpc, subjects.CertSign, issuer.Sign)
	bus.Handle(rpc, subjects.SecretGet, p.secrets.Get)
	bus.Handle(rpc, subjects.FilesGet, coordinator.GetFiles)
	bus.Handle(rpc, subjects.ImageGet, p.images.Get)
	bus.Handle(rpc, subjects.LayerGet, p.images.GetLayer)
	bus.Handle(rpc, subjects.CertRenew, issuer.Renew)
	bus.Handle(rpc, subjects.CertOrder, issuer.Order)
	bus.Handle(rpc, subjects.CertAdvice, issuer.Advice)
	bus.Handle(rpc, subjects.CertFetch, issuer.Fetch)
	bus.Handle(rpc, subjects.DashboardOpen, p.dashboard.Open)

	join := bus.NewMux(subjects.ScopeJoin, log)
	bus.Handle(join, subjects.Join, nodes.Join)

	login := bus.NewMux(subjects.ScopeLogin, log)
	bus.Handle(login, subjects.Login, operators.Login)

	return []*bus.Mux{rpc, join, login, api}
}
