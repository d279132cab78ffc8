package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	healInterval, resumeInterval = 500 * time.Millisecond, 15 * time.Second
	// together is how close two nodes' last heartbeats are if they were lost at once.
	together       = 30 * time.Second
	silentTogether = subjects.HeartbeatInterval + subjects.HeartbeatInterval/4
	// restartGrace is the further time that an agent gets which said that it was stopping. It outlasts a handover that fails.
	restartGrace             = 45 * time.Second
	firstRetry, longestRetry = 5 * time.Second, 5 * time.Minute
	reachTimeout             = 2 * time.Second
)

// A healer moves services off nodes that are lost. Its fields belong to Tend's goroutine, but for attempts.
type healer struct {
	*Coordinator
	started time.Time
	moving  sync.WaitGroup

	mu       sync.Mutex
	attempts map[string]attempt // by service
}

type attempt struct {
	busy    bool
	failure error
	pause   time.Duration
	next    time.Time
}

// Tend finishes what was left half done, first of all, and from then on heals, until stop.
func (c *Coordinator) Tend(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	h := &healer{Coordinator: c, started: time.Now(), attempts: map[string]attempt{}}
	c.resumeAll(ctx, &h.moving)
	wake := make(chan struct{}, 1)
	c.fleet.OnChange(func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	})
	h.moving.Go(func() { c.schedule(ctx) })
	h.moving.Go(func() {
		for resumed := time.Now(); bus.Sleep(ctx, healInterval/10); {
			if h.review(ctx); time.Since(resumed) > resumeInterval {
				c.resumeAll(ctx, &h.moving)
				resumed = time.Now()
			}
			pause := healInterval
			if len(c.Waiting()) == 0 { // a node that is lost wakes it
				pause = resumeInterval / 3
			}
			select {
			case <-ctx.Done():
			case <-wake:
			case <-time.After(pause):
			}
		}
	})
	return func() {
		cancel()
		h.moving.Wait()
	}
}

// Waiting says, for each service on a lost node, why it stays there and what the operator can do.
func (c *Coordinator) Waiting() []subjects.Notice {
	notices, _ := c.waiting.Load().([]subjects.Notice)
	return notices
}

func (h *healer) review(ctx context.Context) {
	var notices []subjects.Notice
	defer func() { h.waiting.Store(notices) }()
	nodes, lost := h.state.Nodes.All(), map[string]func() string{}
	for _, n := range nodes {
		if h.fleet.Presence(n.Name).Status == subjects.NodeUnhealthy {
			lost[n.Name] = sync.OnceValue(func() string { return h.doubt(ctx, n, nodes) })
		}
	}
	if len(lost) == 0 {
		return
	}
	for _, s := range h.state.Services.All() {
		running := s.Running()
		if running == nil || running.Wanted() == subjects.WantedStopped {
			continue
		}
		var leaving []string
		for _, node := range running.Nodes {
			if lost[node] == nil {
				continue
			}
			why := h.bound(running, node)
			if why == "" {
				why = lost[node]()
			}
			if why == "" {
				leaving, why = append(leaving, node), h.status(s.Name)
			}
			notices = append(notices, subjects.Notice{Kind: subjects.NoticeWaiting, Node: node, Service: s.Name, Message: fmt.Sprintf("%s is on %s, which is unreachable: %s", s.Name, node, why)})
		}
		if len(leaving) > 0 {
			h.begin(ctx, s.Name, leaving)
		}
	}
}

// bound says what keeps a service on a node, if anything does.
func (c *Coordinator) bound(t *state.Target, node string) string {
	switch def := t.Definition; {
	case def.HasData():
		return fmt.Sprintf("its data is there; mcp migrate %s --to NODE moves that, and if %s is gone for good, --source-is-dead takes its last snapshot", def.Name, node)
	case def.Node != "":
		return "it is pinned there; to move it, change its node and deploy it"
	case len(c.fleet.Held(def.Name)) > 0:
		return "it is held; to move it, adopt it first"
	}
	return ""
}

// doubt says why a node that does not answer may yet be serving, if there is a reason.
func (h *healer) doubt(ctx context.Context, n state.Node, all []state.Node) string {
	force := "; to move its services now, run: mcp node drain " + n.Name
	p := h.fleet.Presence(n.Name)
	wait := h.cfg.HealDelay
	if p.Heartbeat.Stopping {
		wait += restartGrace
	}
	switch {
	case p.Heard.IsZero() && time.Since(h.started) < h.cfg.StartDelay:
		return "the master has only just started" + force
	case time.Since(p.Since) < wait:
		return fmt.Sprintf("it has until %s to return", p.Since.Add(wait).UTC().Format(time.RFC3339)) + force
	}
	gone, there := 0, 0
	for _, other := range all {
		// One that was lost in the same moment may have been heard up to a heartbeat later.
		if q := h.fleet.Presence(other.Name); time.Since(q.Heard) < 2*subjects.HeartbeatInterval && q.Heard.Sub(p.Heard) > silentTogether {
			there++
		} else if other.Registration != nil && !q.LostEarlier && q.Heard.Sub(p.Heard).Abs() < together {
			gone++
		}
	}
	if gone > there {
		return fmt.Sprintf("%d of %d nodes were lost at once, so the fault may be the master's own", gone, gone+there) + force
	}
	if edge := h.reacher(ctx, n.Name); edge != "" {
		return "the edge " + edge + " still reaches it" + force
	}
	return ""
}

// reacher returns an edge that can reach a node, or "".
func (h *healer) reacher(ctx context.Context, node string) string {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	var found atomic.Value
	var asking sync.WaitGroup
	for _, edge := range h.state.Edges() {
		asking.Go(func() {
			if rep, _ := fleet.Call(ctx, h.fleet, subjects.NodeReach, edge, subjects.NodeRequest{Name: node}); rep.Reached {
				found.Store(edge)
			}
		})
	}
	asking.Wait()
	edge, _ := found.Load().(string)
	return edge
}

func (h *healer) status(service string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if failure := h.attempts[service].failure; failure != nil {
		first, _, _ := strings.Cut(failure.Error(), "\n")
		return "it could not be moved, and mcp keeps trying: " + first
	}
	return "it is being moved"
}

// begin starts a move, unless one is under way or failed too recently. A lack of room costs nothing to try again.
func (h *healer) begin(ctx context.Context, service string, leaving []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.attempts[service]
	if a.busy || time.Now().Before(a.next) {
		return
	}
	a.busy = true
	h.attempts[service] = a
	h.moving.Go(func() {
		_, err := h.change(ctx, service, func(ch *change) error {
			ch.actor = subjects.Master
			// One may have come back during the wait for the turn.
			return ch.move(ctx, slices.DeleteFunc(leaving, func(node string) bool { return h.fleet.Presence(node).Connected() }))
		})
		h.mu.Lock()
		defer h.mu.Unlock()
		if a.pause = min(max(2*a.pause, firstRetry), longestRetry); subjects.CodeOf(err) == subjects.CodeRefused {
			a.pause = time.Second
		}
		if h.attempts[service] = (attempt{failure: err, pause: a.pause, next: time.Now().Add(a.pause)}); err == nil {
			delete(h.attempts, service)
		}
	})
}
