package proxy

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects"
)

// Check tries a route entry through to each of its backends. It waits for patience for a node to link.
func (p *Proxy) Check(ctx context.Context, r subjects.Route, patience time.Duration) subjects.Checked {
	if r.Backend != nil {
		conn, err := p.dialBackend(ctx, *r.Backend)
		path := subjects.Path{Kind: subjects.PathDirect, Ready: true}
		if err == nil {
			path.Address = conn.RemoteAddr().String()
			conn.Close()
		}
		if r.Backend.Master {
			path.Address = ""
		}
		return subjects.Checked{Paths: []subjects.Path{pathTo(r.Backend.Address(), path, err)}}
	}
	paths := make([]subjects.Path, len(r.Nodes))
	var checking sync.WaitGroup
	for i, node := range r.Nodes {
		if node == p.cfg.Network.Self() {
			paths[i] = pathTo(node, subjects.Path{Kind: subjects.PathLocal, Ready: p.state(r.Key()) == hop.Ready}, p.offers(r.Key()))
			continue
		}
		checking.Go(func() {
			path, err := p.checkNode(ctx, node, r.Key(), time.After(patience))
			paths[i] = pathTo(node, path, err)
		})
	}
	checking.Wait()
	return subjects.Checked{Paths: paths}
}

func (p *Proxy) checkNode(ctx context.Context, node, routeKey string, patience <-chan time.Time) (subjects.Path, error) {
	for {
		changed := p.cfg.Network.Changed()
		_, err := p.cfg.Network.Missing(node)
		if link := p.cfg.Network.Link(node); link != nil {
			var conn net.Conn
			conn, err = link.Dial(ctx, hop.Header{Kind: hop.KindCheck, Route: routeKey})
			if err == nil {
				conn.Close()
			}
			if err == nil || errors.Is(err, hop.ErrRefused) {
				path := link.Path
				path.Ready = link.State(routeKey) == hop.Ready
				return path, err
			}
		}
		select {
		case <-changed:
			continue
		case <-patience:
		case <-ctx.Done():
		}
		if p.cfg.Network.Link(node) == nil {
			_, err = p.cfg.Network.Missing(node)
		}
		return subjects.Path{}, err
	}
}

func pathTo(to string, path subjects.Path, err error) subjects.Path {
	path.To = to
	if err != nil {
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
