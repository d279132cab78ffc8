package names

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// keptVersions is how far behind a node can be and still get only the difference.
const keptVersions = 4

const nodesEachSecond, nodesAtOnce = 100, 32

// recordsEachSecond paces whole copies. A new master owes one to every node that is behind, and a large fleet's would
// swamp its links.
const recordsEachSecond = 50_000

// copies keeps each node's copy of the zone current. Readiness is left out of it:
// a node's proxy waits or refuses better than a missing name does.
type copies struct {
	fleet   *fleet.Fleet
	state   *state.State
	wake    chan struct{}
	sending sync.WaitGroup

	last     *snapshot
	versions []version // oldest first
	wholes   *rate.Limiter
	returned time.Time        // until then nodes are linking to a new master, which comes first
	retry    <-chan time.Time // set once a whole copy has been put off

	mu   sync.Mutex
	sent map[string]string // to each node; "" while it is under way
	// heard is what the node's heartbeat said at that time. A new value is newer than what was sent.
	heard map[string]string
}

// A version has only a digest of each record, since all that is sent is of the last one.
type version struct {
	id      string
	digests map[string]uint64
}

func (c *copies) poke() { poke(c.wake) }

// run goes round the nodes with one version at a time, so that what changes meanwhile travels together.
func (c *copies) run(ctx context.Context, zone func() *snapshot) {
	defer c.sending.Wait()
	pace := rate.NewLimiter(nodesEachSecond, nodesAtOnce)
	c.wholes, c.returned = rate.NewLimiter(recordsEachSecond, recordsEachSecond),
		time.Now().Add(bus.ReturnTime(len(c.state.Nodes.All())))
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-c.retry:
		}
		current, changes := c.versionOf(zone()), map[string][]subjects.NamesPage{} // by the version that they start from
		for _, n := range c.state.Nodes.All() {
			has, due := c.claim(n.Name, current.id)
			if !due {
				continue
			}
			if err := pace.Wait(ctx); err != nil {
				continue
			}
			if changes[has] == nil {
				changes[has] = c.change(has, current)
			}
			pages := changes[has]
			c.sending.Go(func() { c.send(ctx, n.Name, pages) })
		}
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
	if c.find(has).id == "" && !c.maySendWhole() {
		c.retry = time.After(time.Second / 2)
		return has, false
	} else if has != current {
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

func (c *copies) versionOf(now *snapshot) version {
	if now != c.last {
		v, whole := version{digests: make(map[string]uint64, len(now.records))}, uint64(0)
		for name, r := range now.records {
			sum := sha256.Sum256(fmt.Appendln(nil, r.Name, r.Service, r.Nodes, r.IPs, r.Ports, r.TCPPorts, r.UDPPorts, r.From, r.Standby, r.NameOnly))
			v.digests[name] = binary.BigEndian.Uint64(sum[:])
			whole += v.digests[name]
		}
		v.id, c.last = fmt.Sprintf("%016x", whole), now
		c.versions = append(slices.DeleteFunc(c.versions, func(old version) bool { return old.id == v.id }), v)
		c.versions = c.versions[max(len(c.versions)-keptVersions, 0):]
	}
	return c.versions[len(c.versions)-1]
}

// find returns a version that is kept, or else the empty one.
func (c *copies) find(id string) version {
	if i := slices.IndexFunc(c.versions, func(v version) bool { return v.id == id }); i >= 0 {
		return c.versions[i]
	}
	return version{}
}

func (c *copies) change(from string, to version) (pages []subjects.NamesPage) {
	old := c.find(from)
	var changed []subjects.Record
	for name, r := range c.last.records {
		r.Ready = false
		if to.digests[name] != old.digests[name] {
			changed = append(changed, r)
		}
	}
	for name := range old.digests {
		if _, stays := to.digests[name]; !stays {
			changed = append(changed, subjects.Record{Name: name})
		}
	}
	for _, records := range bus.Pages(changed) {
		pages = append(pages, subjects.NamesPage{From: old.id, Version: to.id, Page: len(pages) + 1, Records: records})
	}
	for i := range pages {
		pages[i].Pages = len(pages)
	}
	return pages
}
