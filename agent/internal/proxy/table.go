package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A Route is something to serve. It leads to its Backend or Nodes if it has any, and else to an instance here.
type Route struct {
	subjects.Route
	// Public lets any client in, not only internal ones.
	Public bool
	// ForEdges offers the route to edges, by its key, and on no listener.
	ForEdges bool

	// Instance listens at Addr. With none, requests fail, or wait for one if Hold is set.
	Instance *Instance
	Addr     string
	Hold     bool
}

// A key finds a route: by listener and hostname, by listener alone for tcp, or
// with port 0 by the key that edges ask for.
type key struct {
	port int
	name string
}

func edgeKey(routeKey string) key { return key{name: routeKey} }

func (r Route) key() key {
	switch {
	case r.ForEdges:
		return edgeKey(r.Key())
	case r.Mode == spec.ModeTCP:
		return key{port: r.Port}
	}
	return key{r.Port, r.Hostname}
}

type entry struct {
	Route
	replaced chan struct{}
	backend  *http.Transport // of a manual route; its idle connections time out
}

// Set replaces an owner's routes in one step. Of two with one key, a public one
// wins, and then the earlier in the list. A route whose port cannot be opened
// is set all the same: Status says why, and the next Set tries the port again.
func (p *Proxy) Set(owner string, routes []Route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var entries []*entry
	for _, r := range routes {
		e := &entry{Route: r, replaced: make(chan struct{})}
		if r.Backend != nil {
			e.backend = p.backendTransport(*r.Backend)
		}
		entries = append(entries, e)
		p.table[r.key()] = append(p.table[r.key()], e)
		if !r.ForEdges {
			p.retain(r.Port)
		}
	}
	for _, old := range p.owners[owner] {
		k := old.key()
		if p.table[k] = slices.DeleteFunc(p.table[k], func(e *entry) bool { return e == old }); len(p.table[k]) == 0 {
			delete(p.table, k)
		}
		if close(old.replaced); !old.ForEdges {
			p.release(old.Port)
		}
	}
	if p.owners[owner] = entries; len(entries) == 0 {
		delete(p.owners, owner)
	}
}

func (p *Proxy) lookup(k key) *entry {
	p.mu.RLock()
	defer p.mu.RUnlock()
	entries := p.table[k]
	if len(entries) == 0 {
		return nil
	}
	return entries[max(slices.IndexFunc(entries, func(e *entry) bool { return e.Public }), 0)]
}

// visible returns a route only if a client may use it. To any other client an
// internal route is the same as none.
func (p *Proxy) visible(k key, client netip.Addr) *entry {
	if e := p.lookup(k); e != nil && (e.Public || p.isInternal(client)) {
		return e
	}
	return nil
}

var (
	errNoRoute    = errors.New("no such route on this node")
	errNoInstance = errors.New("no instance is ready")
)

const (
	// holdLimit and maxHeld bound the wait for an instance that is on its way.
	holdLimit = time.Minute
	maxHeld   = 4096
	// redialDelay spaces attempts on an instance that died before the agent noticed.
	redialDelay = 50 * time.Millisecond
	maxRedials  = 40
)

// toInstance calls try with a lease on the instance behind a route, waiting
// while the route is on hold. If try fails with again set, nothing reached the
// app, and it is called anew. The lease of a try that succeeds is the caller's.
func (p *Proxy) toInstance(ctx context.Context, k key, try func(*entry, *lease) (again bool, err error)) error {
	var deadline <-chan time.Time
	for redials := 0; ; {
		e := p.lookup(k)
		if e == nil {
			return errNoRoute
		}
		var redial <-chan time.Time
		if l := e.Instance.lease(); l != nil {
			again, err := try(e, l)
			if err != nil {
				l.release()
			}
			if redials++; !again || redials > maxRedials {
				return err
			}
			redial = time.After(redialDelay)
		} else if e.Instance == nil && !e.Hold {
			return errNoInstance
		}

		if deadline == nil {
			deadline = time.After(holdLimit)
			defer p.forward.held.Add(-1)
			if p.forward.held.Add(1) > maxHeld {
				return fmt.Errorf("%w, and %d others are waiting", errNoInstance, maxHeld)
			}
		}
		select {
		case <-e.replaced:
		case <-redial:
		case <-deadline:
			return fmt.Errorf("%w after %v", errNoInstance, holdLimit)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
