package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func (a *agent) review(ctx context.Context) {
	for ok, low := true, false; ok; ok = bus.Sleep(ctx, reviewInterval) {
		usage := a.heartbeat(ctx).Usage
		if usage.DiskLow() && !low {
			a.events.Emit(subjects.Event{Kind: subjects.EventDiskLow, Severity: subjects.SeverityError, Message: fmt.Sprintf("the disk of %s has %d MiB free", a.id.Node, usage.DiskFree>>20)})
		}
		low = usage.DiskLow()
		a.failingCerts.Store(new(failing(a.certs.List())))
		a.engine.check(ctx)
		a.routes.Retry()
		a.proxy.Port(spec.HTTPSPort)
	}
}

// failing returns always the same few names, so that a heartbeat stays small and alerts stay put.
func failing(all []subjects.Certificate) (names []string) {
	const most = 8
	for _, c := range all {
		if c.Problem != "" {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return names[:min(len(names), most)]
}
