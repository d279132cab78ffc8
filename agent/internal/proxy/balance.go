package proxy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
)

// relinkWait is how long after a node's last link traffic waits for the next, as when its agent restarts.
const relinkWait = 10 * time.Second

// A way leads to one of a route's nodes. With no link, that is this one.
type way struct {
	link *hop.Link
	// last says that no other node is ready, so this one may hold what it gets.
	last bool
}

// balance calls try with the ways to a route's nodes, the ready ones first and in
// turn, until it succeeds or says that another attempt would not be safe.
func (p *Proxy) balance(ctx context.Context, e *entry, try func(way) (again bool, err error)) (err error) {
	var tried []*hop.Link
	var deadline time.Time
	for {
		if e, err = p.unpaused(ctx, e, err); e == nil {
			return err
		}
		changed := p.cfg.Network.Changed()
		if w, ok := p.choose(e, tried); ok {
			var again bool
			if again, err = try(w); err == nil || !again || ctx.Err() != nil {
				return err
			}
			tried = append(tried, w.link)
			continue
		}
		if now := p.lookup(e.key()); now != nil && now != e && len(now.Nodes) > 0 {
			e = now
			continue
		}
		until, missing := p.relinkTime(e)
		if errors.Is(err, hop.ErrUnsent) && !errors.Is(err, hop.ErrRefused) { // its link is about to end
			until = time.Now().Add(relinkWait)
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(relinkWait)
			defer p.held.Add(-1)
			if p.held.Add(1) > maxHeld {
				return cmp.Or(err, missing)
			}
		}
		select {
		case <-changed:
		case <-e.replaced:
			if now := p.lookup(e.key()); now == nil || len(now.Nodes) == 0 {
				return errNoRoute
			}
		case <-time.After(min(time.Until(until), time.Until(deadline))):
			_, missing = p.relinkTime(e)
			return cmp.Or[error](err, missing, errNoInstance)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// unpaused holds traffic while its service's data is moved. It returns the route as it is then and the earlier error, or nil and why.
func (p *Proxy) unpaused(ctx context.Context, e *entry, earlier error) (*entry, error) {
	if !e.Paused {
		return e, earlier
	}
	defer p.held.Add(-1)
	if p.held.Add(1) > maxHeld {
		return nil, errCrowded
	}
	for deadline := time.After(holdLimit); e.Paused; {
		select {
		case <-e.replaced:
		case <-deadline:
			return nil, errHeldTooLong
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if e = p.lookup(e.key()); e == nil || len(e.Nodes) == 0 {
			return nil, errNoRoute
		}
	}
	return e, earlier
}

func (p *Proxy) choose(e *entry, tried []*hop.Link) (w way, ok bool) {
	ready, rest := make([]*hop.Link, 0, 8), make([]*hop.Link, 0, 8)
	for _, node := range e.Nodes {
		var link *hop.Link
		var state hop.State
		if node == p.cfg.Network.Self() {
			state = p.state(e.name)
		} else if link = p.cfg.Network.Link(node); link == nil {
			continue
		} else {
			state = link.State(e.name)
		}
		switch {
		case slices.Contains(tried, link):
		case state == hop.Ready:
			ready = append(ready, link)
		default:
			rest = append(rest, link)
		}
	}
	if w.last = len(ready) <= 1; len(ready) == 0 {
		ready = rest
	}
	if len(ready) == 0 {
		return w, false
	}
	w.link = ready[e.turn.Add(1)%uint64(len(ready))]
	return w, true
}

// relinkTime returns until when one of a route's missing nodes is expected back, and why it is missing.
func (p *Proxy) relinkTime(e *entry) (until time.Time, why error) {
	for _, node := range e.Nodes {
		if node != p.cfg.Network.Self() && p.cfg.Network.Link(node) == nil {
			if since, missing := p.cfg.Network.Missing(node); since.Add(relinkWait).After(until) {
				until, why = since.Add(relinkWait), missing
			}
		}
	}
	return until, why
}
