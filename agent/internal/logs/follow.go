package logs

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
)

const refollowDelay = 200 * time.Millisecond

// A cursor is how far a log has been sent. Time alone will not do: many lines
// can have one, and podman 4 gives only whole seconds.
type cursor struct {
	time  time.Time
	lines int // that were sent with that time
	// run is the start of the run that was last followed, and busy says that it still is.
	run  time.Time
	busy atomic.Bool
	// ended says that the instance is removed, and that its kept log has been read.
	ended bool
}

// passing moves the cursor past each line.
func (c *cursor) passing(emit emitter) emitter {
	return func(line runtime.Line) error {
		if line.Time.After(c.time) {
			c.time, c.lines = line.Time, 0
		}
		if line.Time.Equal(c.time) {
			c.lines++
		}
		return emit(line)
	}
}

// follow reads on in every run of every instance, until the service has left the node.
// An instance's kept log is read last, for what an engine did not send before the removal.
func (r *reader) follow(ctx context.Context) error {
	var following sync.WaitGroup
	defer following.Wait()
	ended := make(chan struct{}, 1)
	begin := func(s source, c *cursor) {
		c.busy.Store(true)
		following.Go(func() {
			r.readOn(ctx, s, c)
			bus.Sleep(ctx, refollowDelay)
			c.busy.Store(false)
			select {
			case ended <- struct{}{}:
			default:
			}
		})
	}
	for {
		gone, changed := r.Changes()
		live, removed, _ := r.wantedSources(ctx) // an engine that comes back brings a new report
		unread := false
		for _, f := range removed {
			c := r.cursorOf(f.id)
			if !c.ended && !c.busy.Load() {
				c.ended = true
				begin(r.keptSource(f), c)
			}
			unread = unread || !c.ended
		}
		for _, s := range live {
			c := r.cursorOf(s.id)
			if !c.busy.Load() && (s.running || !c.run.Equal(s.started)) {
				c.run = s.started
				begin(s, c)
			}
		}
		if gone && !unread {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-ended:
		}
	}
}

func (r *reader) cursorOf(id string) *cursor {
	r.cursors[id] = cmp.Or(r.cursors[id], new(cursor))
	return r.cursors[id]
}

func (r *reader) readOn(ctx context.Context, s source, c *cursor) {
	from, repeats, caughtUp := c.time, c.lines, false
	send := c.passing(r.apply(func(line runtime.Line) error { return r.send(logLine(s.component, line)) }))
	err := s.read(ctx, runtime.LogQuery{Tail: -1, Since: r.since(from), Follow: true}, func(line runtime.Line) error {
		if line.Time.Equal(from) {
			repeats--
		}
		caughtUp = caughtUp || line.Time.After(from) || repeats < 0
		if !caughtUp {
			return nil
		}
		return send(line)
	})
	if err != nil && ctx.Err() == nil {
		r.Log.Debug("lost a log that was being followed", "service", r.Name, "err", err)
	}
}
