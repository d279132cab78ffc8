package agent

import (
	"errors"
	"iter"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/metacircular/mcp/agent/internal/calls"
	"github.com/metacircular/mcp/agent/internal/inside"
	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// loadNames reads the node's copy of the zone, and has the proxy follow it.
func (a *agent) loadNames() (err error) {
	bind, _ := netip.ParseAddr(a.cfg.Bind)
	if bind.IsUnspecified() {
		bind = netip.Addr{}
	}
	if a.engine.rootless && a.engine.kind == engine.Podman {
		a.inside = inside.New(inside.Config{Enter: inside.Podman, Listeners: a.listeners, Serve: a.proxy.ServeInside})
	}
	a.calls = calls.New(calls.Config{Dir: filepath.Join(a.cfg.Dir, "calls"), Engine: a.engine.client, Proxy: a.proxy})
	resolver := names.Resolver{Node: a.id.Node, Relay: len(a.cfg.Addresses) == 0, Inside: a.inside != nil, Bind: bind}
	root := filepath.Join(a.cfg.Dir, caFile)
	a.names, err = names.Load(names.Config{
		Resolver: resolver, Dir: filepath.Join(a.cfg.Dir, "names"), CAFile: root, CA: a.id.ca, Containers: a.engine.client != nil,
		Changed: func(records iter.Seq[subjects.Record], ofNodes bool) { a.followNames(resolver, records, ofNodes) },
	})
	return errors.Join(err, os.Chmod(root, 0o644)) // whoever a container runs as reads it
}

func (a *agent) followNames(resolver names.Resolver, records iter.Seq[subjects.Record], ofNodes bool) {
	if ofNodes {
		var ips []netip.Addr
		for r := range records {
			if r.Service == "" {
				ips = append(ips, r.IPs...)
			}
		}
		a.network.SetResolved(ips)
	}
	if a.engine.client == nil {
		return
	}
	a.proxy.Set("names", relays(resolver, records))
	a.calls.Changed()
	if resolver.Inside {
		a.inside.Want(resolver.InsidePorts(records))
	}
}

// relays returns the routes that pass the TLS connections of this node's containers on to other nodes.
func relays(resolver names.Resolver, records iter.Seq[subjects.Record]) (routes []proxy.Route) {
	for r := range records {
		if !resolver.Relays(r) {
			continue
		}
		for _, port := range r.Ports {
			route := subjects.Route{Hostname: r.Name, Port: port, Mode: spec.ModeL4}
			routes = append(routes, proxy.Route{Route: route, IsRelay: true, InsideOnly: !resolver.Relay})
		}
	}
	return routes
}

// A lateZone is the agent's book for the proxy, which is made before that and asks nothing until it serves.
type lateZone struct{ agent *agent }

func (z lateZone) Lookup(name string) subjects.Record { return z.agent.names.Lookup(name) }
func (z lateZone) MayRunOn(service, node string) bool { return z.agent.names.MayRunOn(service, node) }
func (z lateZone) Callee(address, client netip.Addr) (name, caller string) {
	return z.agent.names.Callee(address, client)
}
