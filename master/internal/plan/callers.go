package plan

import (
	"fmt"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// callers tells an operator what a definition does not show about who can call its routes.
func (v View) callers(w subjects.Workload, running *state.Target) (steps []subjects.Step) {
	tell := func(status string, route subjects.Route, format string, args ...any) {
		detail := fmt.Sprintf("%s:%d ", route.Hostname, route.Port) + fmt.Sprintf(format, args...)
		steps = append(steps, subjects.Step{Name: "route", Status: status, Detail: detail})
	}
	for _, r := range w.Definition.Routes() {
		route := w.NodeRoute(r)
		if route.NameOnly && route.From == nil && !r.Public {
			tell(subjects.StepOK, route, "is only for services, since that port of the node is taken")
		}
		for _, name := range route.From {
			if s, _ := v.state.Services.Get(name); len(s.Targets()) == 0 && name != v.Name && name != spec.EveryService {
				tell(subjects.StepOK, route, "takes calls from %s, which is not deployed yet", name)
			}
		}
		if running != nil && route.From == nil && hadFrom(running.Workload, route) {
			tell(subjects.StepWarning, route, "has no from in this revision")
		}
	}
	return steps
}

func hadFrom(before subjects.Workload, route subjects.Route) bool {
	return slices.ContainsFunc(before.Definition.Routes(), func(r spec.Route) bool {
		return r.From != nil && before.NodeRoute(r).Key() == route.Key()
	})
}
