package proxy

import (
	"context"
	"sync"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects"
)

// Check tries a route entry through to each of its backends.
func (p *Proxy) Check(ctx context.Context, r subjects.Route) subjects.Checked {
	if r.Backend != nil {
		conn, err := p.dialBackend(ctx, *r.Backend)
		path := subjects.Path{Kind: subjects.PathDirect}
		if err == nil {
			path.Address = conn.RemoteAddr().String()
			conn.Close()
		}
		return subjects.Checked{Paths: []subjects.Path{pathTo(r.Backend.Address(), path, err)}}
	}
	paths := make([]subjects.Path, len(r.Nodes))
	var checking sync.WaitGroup
	for i, node := range r.Nodes {
		if node == p.cfg.Network.Self() {
			paths[i] = pathTo(node, subjects.Path{Kind: subjects.PathLocal}, p.offers(r.Key()))
			continue
		}
		checking.Go(func() {
			conn, path, err := p.cfg.Network.Dial(ctx, node, hop.Header{Kind: hop.KindCheck, Route: r.Key()})
			if paths[i] = pathTo(node, path, err); err == nil {
				conn.Close()
			}
		})
	}
	checking.Wait()
	return subjects.Checked{Paths: paths}
}

func pathTo(to string, path subjects.Path, err error) subjects.Path {
	if path.To = to; err != nil {
		return subjects.Path{To: to, Problem: err.Error()}
	}
	return path
}

func (p *Proxy) offers(routeKey string) error {
	if p.lookup(edgeKey(routeKey)) == nil {
		return errNoRoute
	}
	return nil
}
