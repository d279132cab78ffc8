package operation

import (
	"context"
	"slices"
	"sync"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// ErrStopping ends an operation whose master stops.
var ErrStopping = subjects.Errorf(subjects.CodeUnreachable,
	"the master is stopping, or no longer leads; what it had recorded is finished or undone when one leads again")

// Turns let one operation at a time work on each thing: a service by its name, and anything else by its kind and name.
//
// They are given in the order in which they were asked for. A request stays in line when its caller leaves, and must not
// undo what that caller asks for next.
type Turns struct {
	// Admitting is held from checking a change against the fleet until it is
	// recorded, so that two cannot both take one hostname, port or last bit of room.
	Admitting sync.Mutex

	mu    sync.Mutex
	lines map[string][]place // the first in each has the turn
}

// A place in a line is closed when it gets the turn.
type place chan struct{}

// Take waits for a turn.
func (t *Turns) Take(ctx context.Context, name string) (release func(), err error) {
	t.mu.Lock()
	mustWait := len(t.lines[name]) > 0
	mine := t.join(name)
	t.mu.Unlock()

	release = func() { t.leave(name, mine) }
	if !mustWait {
		return release, nil
	}
	bus.Report(ctx, subjects.Step{Name: "queue", Status: subjects.StepOK, Detail: "waiting for another change to " + name})
	select {
	case <-mine:
		return release, nil
	case <-ctx.Done():
		release()
		return nil, ErrStopping
	}
}

// TryTake takes a turn only if it is free.
func (t *Turns) TryTake(name string) (release func(), ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.lines[name]) > 0 {
		return nil, false
	}
	mine := t.join(name)
	return func() { t.leave(name, mine) }, true
}

// join is called with mu locked.
func (t *Turns) join(name string) place {
	if t.lines == nil {
		t.lines = map[string][]place{}
	}
	mine := make(place)
	t.lines[name] = append(t.lines[name], mine)
	return mine
}

func (t *Turns) leave(name string, mine place) {
	t.mu.Lock()
	defer t.mu.Unlock()
	hadTurn := t.lines[name][0] == mine
	line := slices.DeleteFunc(t.lines[name], func(p place) bool { return p == mine })
	if len(line) == 0 {
		delete(t.lines, name)
		return
	}
	t.lines[name] = line
	if hadTurn {
		close(line[0])
	}
}
