package master

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/offsite"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/rollout"
	"github.com/metacircular/mcp/master/internal/routes"
	"github.com/metacircular/mcp/master/internal/secrets"
	"github.com/metacircular/mcp/master/internal/snapshots"
	"github.com/metacircular/mcp/master/internal/updates"
	"github.com/metacircular/mcp/master/internal/view"
	"github.com/metacircular/mcp/subjects"
)

// startServices makes the parts that change services, and has them carry on with what the last master left.
func (p *parts) startServices(ctx context.Context, kept files.Files, opener *bus.Opener) (stop func()) {
	cfg, turns := p.server.cfg, new(operation.Turns)
	planner := plan.NewFleet(plan.Policy{
		Zone:           cfg.Zone,
		AllowedDomains: cfg.AllowedDomains,
		NameCacheTime:  names.CacheTime,
	}, p.state, p.nodes)
	p.routes = &routes.Routes{
		State:   p.state,
		Fleet:   p.nodes,
		Planner: planner,
		Zone:    p.zone,
		Turns:   turns,
		Timeout: cfg.EdgeTimeout,
	}
	p.snapshots = &snapshots.Snapshots{State: p.state, Fleet: p.nodes, Planner: planner, Files: kept,
		Timeout: cfg.SnapshotTimeout, Retain: cfg.Retain, Log: cfg.Log}
	p.coordinator = &rollout.Coordinator{
		State:           p.state,
		Fleet:           p.nodes,
		Planner:         planner,
		Zone:            p.zone,
		Routes:          p.routes,
		Snapshots:       p.snapshots,
		Turns:           turns,
		Log:             cfg.Log,
		DeployTimeout:   cfg.DeployTimeout,
		UndeployTimeout: cfg.UndeployTimeout,
		Healing:         plan.Healing{Delay: cfg.HealDelay, StartDelay: cfg.StartDelay, Started: time.Now()},
	}
	p.secrets = &secrets.Secrets{State: p.state, Fleet: p.nodes, Opener: opener, Turns: turns, SessionSeed: p.server.secrets.sessionSeed(),
		ForMaster: p.ownSecrets(), Roll: p.coordinator.RollSecrets, Finish: p.coordinator.Finish}
	p.offsite = &offsite.Repositories{State: p.state, Fleet: p.nodes, Secrets: p.secrets, Cluster: bus.ClusterID(p.server.secrets.ca.Root),
		Dir: filepath.Join(cfg.Dir, "repositories"), WriteBackup: p.writeBackup, Retain: cfg.Retain, Log: cfg.Log}
	p.snapshots.Offsite = p.offsite
	p.updates = &updates.Updates{State: p.state, Fleet: p.nodes, Planner: planner, Coordinator: p.coordinator,
		Interval: cfg.ImageCheckInterval, Log: cfg.Log}
	p.dashboard = p.newDashboard()
	p.view = view.View{State: p.state, Fleet: p.nodes, Planner: planner,
		Waiting: []func() []subjects.Notice{p.coordinator.Waiting, p.coordinator.DataNotices, p.snapshots.Notices, p.offsite.Notices,
			p.dashboard.Notices}}

	stopOffsite, stopTending := p.offsite.Tend(), p.coordinator.Tend(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { p.secrets.Resume(ctx, cfg.Log) })
	tasks.Go(func() { p.snapshots.Watch(ctx) })
	tasks.Go(func() { p.updates.Run(ctx) })
	return func() {
		cancel()
		stopTending()
		stopOffsite()
		tasks.Wait()
	}
}

// ownSecrets returns the table of the configuration that needs each secret.
func (p *parts) ownSecrets() map[string]string {
	cfg, tables := p.server.cfg, map[string]string{}
	if cfg.PublicDNS.Secret != "" {
		tables[cfg.PublicDNS.Secret] = "acme.dns"
	}
	if cfg.Dashboard.OIDC != "" {
		tables[p.state.Providers[cfg.Dashboard.OIDC].Secret] = "dashboard"
	}
	return tables
}
