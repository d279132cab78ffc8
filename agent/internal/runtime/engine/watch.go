package engine

import (
	"context"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
)

const (
	// These space the looks at whether the containers' processes are still there, for an engine without events and one with them.
	exitCheckInterval, lazyExitCheckInterval = time.Second, 3 * time.Second
	// eventLimit is how late the event of a start may be before the engine counts as silent.
	eventLimit = 15 * time.Second
)

// Watch implements runtime.Runtime. An engine may give no events, or none for containers that it started
// with other settings, so Watch also looks at their processes. That costs the engine nothing.
func (e *Engine) Watch(ctx context.Context, changed func(service string)) error {
	stream := e.api.Events(ctx, client.EventsListOptions{Filters: make(client.Filters).Add("type", "container")})
	tick := time.NewTicker(exitCheckInterval)
	defer tick.Stop()
	for {
		select {
		case err := <-stream.Err:
			return plain(err)
		case event := <-stream.Messages:
			e.hearing.heard(time.Now())
			if service, ok := e.serviceChangedBy(event); ok {
				changed(service)
			}
		case <-tick.C:
			for _, service := range e.processes.servicesWithExits() {
				changed(service)
			}
			if e.hearing.works() {
				tick.Reset(lazyExitCheckInterval)
			} else {
				tick.Reset(exitCheckInterval)
			}
		}
	}
}

func (e *Engine) serviceChangedBy(event events.Message) (service string, ok bool) {
	switch event.Action {
	case "start", "die", "died", "destroy", "remove": // the engines name them differently
	default:
		return "", false
	}
	if marks, ok := e.adopted.Load(event.Actor.ID); ok {
		return marks.(runtime.Marks).Service, true
	}
	labels := event.Actor.Attributes
	return labels[labelService], labels[labelCluster] == e.owner.Cluster && labels[labelNode] == e.owner.Node
}

// Silent reports whether the engine has started a container and given no event since.
func (e *Engine) Silent() bool { return e.hearing.silent(time.Now()) }

// A hearing keeps track of whether the events come that should.
type hearing struct {
	mu sync.Mutex
	// owed is the time of the first start that no event has followed, or zero.
	last, owed time.Time
}

func (h *hearing) heard(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last, h.owed = now, time.Time{}
}

// started notes a start that was asked for at one time, and done at another.
func (h *hearing) started(asked, done time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.last.Before(asked) && h.owed.IsZero() {
		h.owed = done
	}
}

// works reports whether an event has come since the last start.
func (h *hearing) works() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.last.IsZero() && h.owed.IsZero()
}

func (h *hearing) silent(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.owed.IsZero() && now.Sub(h.owed) > eventLimit
}

// processes are the ids of the running containers' first processes, by service, as of the last List.
type processes struct{ byService sync.Map }

// set leaves out those that cannot be seen, as from an agent that is in a container itself.
func (p *processes) set(service string, pids []int) {
	pids = slices.DeleteFunc(pids, isGone)
	if len(pids) == 0 {
		p.byService.Delete(service)
	} else {
		p.byService.Store(service, pids)
	}
}

func (p *processes) servicesWithExits() (services []string) {
	for service, pids := range p.byService.Range {
		if slices.ContainsFunc(pids.([]int), isGone) {
			services = append(services, service.(string))
		}
	}
	return services
}

func isGone(pid int) bool {
	_, err := os.Stat("/proc/" + strconv.Itoa(pid))
	return err != nil
}
