package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// review looks after what gives no notice of a change, until ctx ends.
func (a *agent) review(ctx context.Context) {
	var last subjects.Heartbeat
	for ok := true; ok; ok = bus.Sleep(ctx, reviewInterval) {
		beat, isRecent := a.gauge.recent(reviewInterval)
		if isRecent {
			beat.Warnings = a.warnings()
		} else {
			beat = a.heartbeat(ctx)
		}
		a.announce(last, beat)
		last = beat
		a.failingCerts.Store(new(failing(a.certs.List())))
		a.engine.check(ctx)
		a.routes.Retry(ctx, a.leaf.Linked())
		a.proxy.Port(spec.HTTPSPort)
	}
}

// announce emits an event for each trouble that is new.
func (a *agent) announce(last, now subjects.Heartbeat) {
	if now.DiskLow() && !last.DiskLow() {
		message := fmt.Sprintf("the disk of %s has %d MiB free", a.id.Node, now.DiskFree>>20)
		a.events.Emit(subjects.Event{Kind: subjects.EventDiskLow, Severity: subjects.SeverityError, Message: message})
	}
	for _, warning := range now.Warnings {
		if !slices.Contains(last.Warnings, warning) {
			a.events.Emit(subjects.Event{Kind: subjects.EventAgentProblem, Severity: subjects.SeverityWarning, Message: warning})
		}
	}
}

// warnings returns what is wrong with the node, though it can run services.
func (a *agent) warnings() (warnings []string) {
	if a.engine.client != nil && a.engine.client.Silent() {
		warnings = append(warnings, `the engine sends no events, so changes to containers are noticed late; `+
			`for podman, set events_logger = "file" under [engine] in its containers.conf, and restart its service`)
	}
	if problem := a.calls.Problem(); problem != "" {
		warnings = append(warnings, problem)
	}
	if a.inside == nil {
		return warnings
	}
	if err := a.inside.Problem(); err != nil {
		warnings = append(warnings, fmt.Sprintf("%.500s", err))
	}
	return warnings
}

// failing returns always the same few names, so that a heartbeat stays small and alerts stay put.
func failing(all []subjects.Certificate) (names []string) {
	const most = 8
	for _, c := range all {
		if c.Problem != "" && !c.Pending {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return names[:min(len(names), most)]
}
