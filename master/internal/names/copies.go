package names

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// A change goes to nodesEachSecond. If changes keep coming, that slows to steadyPace once quickSends are used up,
	// and more of them travel together.
	nodesEachSecond, nodesAtOnce = 1000, 32
	steadyPace, quickSends       = 200, 10_000
)

// recordsEachSecond paces whole copies. A master with no history owes one to every node that is behind, and a large
// fleet's would swamp its links.
const recordsEachSecond = 50_000

// copies keeps each node's copy of the zone current. Readiness is left out of it:
// a node's proxy waits or refuses better than a missing name does.
type copies struct {
	fleet   *fleet.Fleet
	state   *state.State
	log     *slog.Logger
	wake    chan struct{}
	sending sync.WaitGroup

	last    *snapshot
	history history
	journal journal
	// changes lead to the last snapshot, by the version that they start from.
	changes  map[string][]subjects.NamesPage
	wholes   *rate.Limiter
	returned time.Time        // until then nodes are linking to a new master, which comes first
	retry    <-chan time.Time // set once a whole copy has been put off

	mu   sync.Mutex
	sent map[string]string // to each node; "" while it is under way
	// heard is what the node's heartbeat said at that time. A new value is newer than what was sent.
	heard map[string]string
}

func (c *copies) poke() { poke(c.wake) }

// run goes round the nodes, and brings each up to the zone as it is at its turn. So a change takes one round to reach them all.
func (c *copies) run(ctx context.Context, zone func() *snapshot) {
	defer c.sending.Wait()
	c.history, c.last = c.journal.load(), new(snapshot)
	quick, steady := rate.NewLimiter(nodesEachSecond, nodesAtOnce), rate.NewLimiter(steadyPace, quickSends)
	c.wholes, c.returned = rate.NewLimiter(recordsEachSecond, recordsEachSecond),
		time.Now().Add(bus.ReturnTime(len(c.state.Nodes.All())))
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-c.retry:
		}
		for _, n := range c.state.Nodes.All() {
			c.follow(zone())
			has, due := c.claim(n.Name, c.history.current())
			if !due {
				continue
			}
			pages := c.changeFrom(has)
			c.sending.Go(func() { c.send(ctx, n.Name, pages) })
			if err := errors.Join(quick.Wait(ctx), steady.Wait(ctx)); err != nil {
				return
			}
		}
		c.changes = nil
	}
}

// claim returns the version that a node has. If it is due another, that counts as under way.
func (c *copies) claim(node, current string) (has string, due bool) {
	p := c.fleet.Presence(node)
	c.mu.Lock()
	defer c.mu.Unlock()
	has, told := c.sent[node]
	if told && has == "" || !p.Connected() {
		return "", false
	}
	if !told || c.heard[node] != p.Heartbeat.Names {
		has = p.Heartbeat.Names
	}
	if c.history.find(has) < 0 && !c.maySendWhole() {
		c.retry = time.After(time.Second / 2)
		return has, false
	}
	if has != current {
		c.sent[node], c.heard[node] = "", p.Heartbeat.Names
	} else if has == p.Heartbeat.Names {
		delete(c.sent, node)
	}
	return has, has != current
}

func (c *copies) maySendWhole() bool {
	now := time.Now()
	return now.After(c.returned) && c.wholes.AllowN(now, min(len(c.last.records), recordsEachSecond))
}

// send leaves a failure to the next review, which goes by the node's heartbeat.
func (c *copies) send(ctx context.Context, node string, pages []subjects.NamesPage) {
	var err error
	for i := 0; i < len(pages) && err == nil; i++ {
		_, err = fleet.Call(ctx, c.fleet, subjects.NamesSync, node, pages[i])
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.sent, node)
	if err == nil {
		// A heartbeat from before the change may have come while it was under way.
		c.sent[node], c.heard[node] = pages[0].Version, c.fleet.Presence(node).Heartbeat.Names
		c.poke() // the zone may have changed meanwhile
	}
}

func (c *copies) follow(now *snapshot) {
	if now == c.last {
		return
	}
	isNew := c.history.note(c.last.records, now.records)
	c.last = now
	if !isNew {
		return
	}
	c.changes = nil
	if err := c.journal.save(&c.history); err != nil {
		c.log.Debug("could not save the zone's history", "err", err)
	}
}

// changeFrom returns the pages that lead from a version to the current one.
func (c *copies) changeFrom(has string) []subjects.NamesPage {
	if c.history.find(has) < 0 {
		has = ""
	}
	if pages, ok := c.changes[has]; ok {
		return pages
	}
	var changed []subjects.Record
	for _, name := range c.history.changedSince(has) {
		r := c.last.records[name] // one that is gone has no nodes
		r.Name, r.Ready = name, false
		changed = append(changed, r)
	}
	var pages []subjects.NamesPage
	parts := bus.Pages(changed)
	for i, records := range parts {
		pages = append(pages, subjects.NamesPage{From: has, Version: c.history.current(), Page: i + 1, Pages: len(parts), Records: records})
	}
	if c.changes == nil {
		c.changes = map[string][]subjects.NamesPage{}
	}
	c.changes[has] = pages
	return pages
}
