package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	// lostTogether is how close two nodes' last heartbeats are if they were lost at once.
	lostTogether = 30 * time.Second
	// One that was lost in the same moment as another may have been heard up to a heartbeat later.
	heardTogether = subjects.HeartbeatInterval + subjects.HeartbeatInterval/4
	// restartGrace is the further time that an agent gets which said that it was stopping. It outlasts a handover that fails.
	restartGrace = 45 * time.Second
)

// Healing says when services leave a node that does not answer.
type Healing struct {
	// Delay is how long they stay on one that is unhealthy, and StartDelay on one not heard since Started.
	Delay, StartDelay time.Duration
	Started           time.Time
}

// TiedTo says what keeps a running service on a node, if anything does.
func (v View) TiedTo(node string) (reason string, tied bool) {
	switch def := v.Record.Running().Mounted(); {
	case def.HasData():
		return fmt.Sprintf("its data is there; mcp migrate %s --to NODE moves that, and if %s is gone for good, "+
			"--source-is-dead takes its last snapshot; or set up a new %[2]s, and run: mcp restore %[1]s", def.Name, node), true
	case slices.ContainsFunc(v.Record.Running().Definition.Components, spec.Component.HasData):
		return "each of its nodes has its own named volumes, which would be empty elsewhere", true
	case def.Node != "":
		return "it is pinned there; to move it, change its node and deploy it", true
	case len(v.Held) > 0:
		return "it is held; to move it, adopt it first", true
	}
	return "", false
}

// MayStillServe says why a node that does not answer the master may yet be serving, if there is a reason.
func (f *Fleet) MayStillServe(node string, h Healing, now time.Time) (reason string, ok bool) {
	p := f.reports.Presence(node)
	wait := h.Delay
	if p.Heartbeat.Stopping {
		wait += restartGrace
	}
	switch {
	case p.Heard.IsZero() && now.Sub(h.Started) < h.StartDelay:
		return "the master has only just started", true
	case now.Sub(p.Since) < wait:
		return fmt.Sprintf("it has until %s to return", p.Since.Add(wait).UTC().Format(time.RFC3339)), true
	}
	gone, there := 0, 0
	for _, other := range f.state.Nodes.All() {
		q := f.reports.Presence(other.Name)
		if now.Sub(q.Heard) < 2*subjects.HeartbeatInterval && q.Heard.Sub(p.Heard) > heardTogether {
			there++
		} else if other.Registration != nil && !q.LostEarlier && q.Heard.Sub(p.Heard).Abs() < lostTogether {
			gone++
		}
	}
	if gone > there {
		return fmt.Sprintf("%d of %d nodes were lost at once, so the fault may be the master's own", gone, gone+there), true
	}
	return "", false
}
