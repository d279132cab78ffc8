package agent

import (
	"errors"
	"iter"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// loadNames reads the node's copy of the zone, and has the proxy follow it.
func (a *agent) loadNames() (err error) {
	bind, _ := netip.ParseAddr(a.cfg.Bind)
	if bind.IsUnspecified() {
		bind = netip.Addr{}
	}
	root := filepath.Join(a.cfg.Dir, caFile)
	cfg := names.Config{Dir: filepath.Join(a.cfg.Dir, "names"), Node: a.id.Node, CAFile: root, CA: a.id.ca, Relay: len(a.cfg.Addresses) == 0, Bind: bind, Containers: a.engine.client != nil}
	cfg.Changed = func(records iter.Seq[subjects.Record], ofNodes bool) {
		if ofNodes {
			var ips []netip.Addr
			for r := range records {
				if r.Service == "" {
					ips = append(ips, r.IPs...)
				}
			}
			a.network.SetResolved(ips)
		}
		if cfg.Relay && a.engine.client != nil {
			a.proxy.Set("names", a.relays(records))
		}
	}
	a.names, err = names.Load(cfg)
	return errors.Join(err, os.Chmod(root, 0o644)) // whoever a container runs as reads it
}

func (a *agent) relays(records iter.Seq[subjects.Record]) (routes []proxy.Route) {
	for r := range records {
		for _, port := range r.Ports {
			if len(r.IPs) > 0 && !slices.Contains(r.Nodes, a.id.Node) {
				routes = append(routes, proxy.Route{Route: subjects.Route{Hostname: r.Name, Port: port, Mode: spec.ModeL4}, RelayTo: r.Nodes})
			}
		}
	}
	return routes
}
