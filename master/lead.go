package master

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/alert"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/images"
	"github.com/metacircular/mcp/master/internal/issue"
	"github.com/metacircular/mcp/master/internal/members"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/records"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/master/internal/users"
	"github.com/metacircular/mcp/subjects"
)

// lead takes the store over and coordinates, until ctx ends or another master may have.
func (s *server) lead(ctx context.Context) error {
	cfg, hub, authority := s.cfg, s.hub, s.secrets.ca
	store, err := kv.Open(ctx, hub.Conn, kv.Options{Replicas: cfg.replicas(), Room: s.room})
	if err != nil {
		return err
	}
	defer store.Close()
	defer context.AfterFunc(ctx, store.Close)()
	st, err := state.Open(ctx, store, cfg.Log)
	if err != nil {
		return err
	}
	if err := checkStoredFeatures(st); err != nil {
		return err
	}
	st.Providers = cfg.providers()
	opener, err := s.secrets.opener()
	if err != nil {
		return err
	}
	nodes, err := fleet.Start(cfg.fleet(), st, hub, authority, cfg.Log)
	if err != nil {
		return err
	}
	defer nodes.Stop()
	kept := files.Files{Disk: s.disk, Index: st.Files}
	p := &parts{server: s, store: store, state: st, nodes: nodes, images: &images.Images{State: st, Files: kept},
		operators: &users.Users{State: st, Fleet: nodes, Hub: hub, Keys: s.secrets.Bus, CA: authority, Issuers: cfg.issuers()},
		records:   &records.Keeper{Config: records.Config(cfg.PublicDNS), State: st, Opener: opener, Resolver: names.ResolverOf(cfg.Resolvers)},
	}
	p.issuer = &issue.Issuer{
		State: st, Fleet: nodes, CA: authority, Opener: opener, Own: s.own,
		ACME: issue.ACME(cfg.ACME), Rules: cfg.fleet().Rules, Records: p.records,
	}
	p.records.OnNewCredential = p.issuer.RetryDNS
	var stops []func()
	defer func() {
		for _, stop := range slices.Backward(stops) {
			stop()
		}
	}()
	for _, start := range []func() (stop func(), err error){
		func() (func(), error) { return func() {}, p.operators.Start(s.secrets.Admin) },
		p.issuer.Start,
		func() (stop func(), err error) {
			p.masters, stop, err = members.Start(cfg.member(), cfg.alone(), st, hub.Conn, nodes.UpdateRoster)
			return stop, err
		},
		func() (stop func(), err error) {
			p.zone, stop, err = names.Start(cfg.names(p.records.Makes), st, nodes, cfg.Log)
			return stop, err
		},
		func() (func(), error) { return p.records.Start(p.zone.PublicAddresses), nil },
		func() (func(), error) { return p.startServices(store.Context(), kept, opener), nil },
		func() (func(), error) {
			p.alerts = &alert.Alerts{
				State:    st,
				Store:    store,
				Fleet:    nodes,
				Own:      p.conditions,
				Delay:    cfg.AlertDelay,
				Webhooks: cfg.webhooks(),
				Log:      cfg.Log,
			}
			return p.alerts.Start()
		},
		func() (func(), error) { return p.serve(hub.Conn, cfg.Log) },
		func() (func(), error) { return p.startDashboard(store.Context(), opener), nil },
	} {
		stop, err := start()
		if err != nil {
			return err
		}
		stops = append(stops, stop)
	}
	s.leading.Store(p)
	defer s.leading.Store(nil)
	hub.Open()
	s.ready()
	if !cfg.alone() {
		st.Emit(subjects.Event{
			Kind:    subjects.EventMasterLeading,
			Message: fmt.Sprintf("master %d leads", cfg.Member),
			Data:    map[string]string{"member": strconv.Itoa(cfg.Member)},
		})
	}
	for bus.Sleep(store.Context(), time.Hour) {
		if err := p.images.Collect(store.Context()); err != nil {
			cfg.Log.Warn("could not collect unused images", "err", err)
		}
		if err := st.CollectBundles(store.Context(), time.Now()); err != nil {
			cfg.Log.Warn("could not collect unused files", "err", err)
		}
	}
	return cmp.Or(context.Cause(ctx), context.Cause(store.Context()))
}
