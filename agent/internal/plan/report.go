package plan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A Target is a route of the node's proxy, and where it leads.
type Target struct {
	Route subjects.Route
	// Definition is what the route was derived from.
	Definition spec.Route
	// ForEdges offers the route to edges, and on no listener.
	ForEdges bool
	// ForCalls offers a tcp or udp route to services, and on no listener. ForLAN serves a public hostname to internal clients.
	ForCalls, ForLAN bool
	// Instance is ready, and listens at Socket. With none, requests fail, or wait for one if AwaitInstance is set.
	Instance      *Instance
	Socket        string
	AwaitInstance bool
}

// Targets lists internal routes first: a public one is served here under the
// service's internal name only if no other route has that.
func (s *Service) Targets() []Target {
	var internal, public []Target
	for _, c := range s.serving() {
		inst := s.Find(c)
		for _, route := range c.Routes {
			local := Target{Route: c.Workload.NodeRoute(route), Definition: route, AwaitInstance: s.onItsWay(c, inst)}
			if s.isHeld(c) {
				local.AwaitInstance = true
			} else if inst.Ready() && !c.Stopped() && !s.record.Sealed {
				local.Instance, local.Socket = inst, c.SocketOf(route)
			}
			if route.Public {
				public = slices.Concat(public, local.waysIn(), local.publicWaysIn(c.Workload))
			} else {
				internal = append(internal, local.waysIn()...)
			}
		}
	}
	return append(internal, public...)
}

// waysIn returns the targets for a route's internal name.
func (t Target) waysIn() []Target {
	if !spec.TakesPort(t.Route.Mode) {
		return []Target{t}
	}
	called := t
	called.ForCalls = true
	if t.Route.NameOnly {
		return []Target{called}
	}
	return []Target{t, called}
}

// publicWaysIn returns those for its public one.
func (t Target) publicWaysIn(w *subjects.Workload) []Target {
	offered := t
	offered.Route, offered.ForEdges = w.PublicRoute(t.Definition), true
	t.Route, t.ForLAN = w.LANRoute(t.Definition)
	if !t.ForLAN {
		return []Target{offered}
	}
	return []Target{offered, t}
}

// onItsWay reports whether a request should wait for a component's instance. In a crash loop it fails at once.
func (s *Service) onItsWay(c *Component, inst *Instance) bool {
	history := s.repairs[c.Name]
	switch {
	case c.Stopped():
		return false
	case s.record.Outcome == Pending || s.record.Sealed:
		return true
	case s.blind != nil || history.failure != nil || history.inARow > 2:
		return false
	case inst.running() && inst.failure != nil:
		return c.Restart != spec.RestartNo
	}
	return wantsStart(c, inst)
}

// Report describes the service, given its Targets and why any of its low ports are not open.
// The statuses of its routes lack what only the proxy knows.
func (s *Service) Report(targets []Target, unforwarded error) subjects.Observation {
	report := subjects.Observation{Head: s.record.head(), Settled: s.record.Outcome != Pending}
	serving := s.serving()
	shown := serving
	if len(serving) == 0 && s.record.Outcome == Pending && !s.record.Entry.Tombstone {
		shown = s.entry
	}
	for _, c := range shown {
		if !c.IsJob() {
			report.Instances = append(report.Instances, s.describe(c, unforwarded))
		}
		report.Data = report.Data || c.hasData && c.Workload.Definition.ReplicaCount() == 1
	}
	if len(targets) == 0 {
		report.Ready = slices.ContainsFunc(serving, func(c *Component) bool { return s.Find(c).Ready() })
	}
	for _, t := range targets {
		report.Ready = report.Ready || t.Instance != nil || t.AwaitInstance
		listed := func(status subjects.RouteStatus) bool { return status.Key() == t.Route.Key() }
		if !t.ForEdges && !t.ForLAN && !slices.ContainsFunc(report.Routes, listed) {
			report.Routes = append(report.Routes, subjects.RouteStatus{Route: t.Route})
		}
	}
	return report
}

func (s *Service) describe(c *Component, unforwarded error) subjects.Instance {
	inst, history := s.Find(c), s.repairs[c.Name]
	row := subjects.Instance{
		Service: s.name(), Component: c.Name, Version: c.version, Comment: c.Workload.Definition.Comment,
		Revision: c.Workload.Revision, Restarts: history.total, CrashLoop: history.inARow >= loopRestarts && !c.Stopped(),
		State: subjects.StatePending,
	}
	if inst != nil {
		row.ID = inst.ID
	}
	if inst.running() {
		row.Started = new(inst.Started)
	}
	switch {
	case s.blind != nil:
		row.State, row.Reason = subjects.StateUnknown, "the engine does not answer: "+s.blind.Error()
	case c.waitsFor != "" && !inst.running():
		row.Reason = c.waitsFor + " has not succeeded; deploy again to run it again"
	case c.Stopped() && !inst.running():
		row.State = subjects.StateStopped
	case inst.Ready() && unforwarded != nil && len(c.Ports) > 0:
		row.State, row.Reason = subjects.StateUnhealthy, unforwarded.Error()
	case inst.Ready():
		row.State = subjects.StateRunning
		return row
	case inst != nil && inst.retired && s.record.Outcome == Pending:
		row.Reason = fmt.Sprintf("being replaced by revision %d", s.record.Entry.Revision)
	case inst.running() && inst.failure != nil:
		row.State, row.Reason = subjects.StateUnhealthy, inst.failure.Error()
	case inst.running() && inst.retired:
		row.Reason = "stopping"
	case inst.running():
		row.Reason = "started, and not ready yet"
	case history.failure != nil:
		row.Reason = "did not start: " + history.failure.Error()
	case inst == nil || inst.retired || inst.Started.IsZero():
		row.Reason = "not started yet"
	case wantsStart(c, inst):
		row.State, row.Reason = subjects.StateUnhealthy, fmt.Sprintf("exited with code %d, and will be restarted", inst.ExitCode)
	default:
		row.State = subjects.StateStopped
		row.Reason = fmt.Sprintf("exited with code %d, and restart is %q", inst.ExitCode, c.Restart)
	}
	row.Reason = fmt.Sprintf("%.500s", row.Reason)
	return row
}

// Observation returns the last report, under the head of the record's entry, and whether there is anything to report.
func (r Record) Observation(service string, last subjects.Observation, data subjects.Copy) (subjects.Observation, bool) {
	if last.Stamp != r.Entry.Stamp {
		last.Head, last.Settled = r.head(), false
	}
	last.Copy, last.Jobs = data, r.reportJobs()
	if r.Entry.Generation == 0 {
		last.Head = subjects.Head{Kind: subjects.KindService, Name: service, Tombstone: true}
	}
	return last, r.Entry.Generation != 0 || data != subjects.Copy{}
}

// Answer returns the outcome of the entry with a stamp, once the last report shows it. stuck came with that report.
func (r Record) Answer(stamp subjects.Stamp, last subjects.Observation, stuck error) (_ subjects.Applied, done bool, _ error) {
	switch {
	case r.Entry.Stamp != stamp:
		return subjects.Applied{}, true, ErrSuperseded
	case last.Stamp != stamp:
		return subjects.Applied{}, false, nil
	case stuck != nil:
		return subjects.Applied{}, true, stuck
	case !last.Settled:
		return subjects.Applied{}, false, nil
	case r.Failure != "":
		return subjects.Applied{Kept: r.Outcome == Kept, OwesOnce: r.OwesOnce}, true, errors.New(r.Failure)
	}
	return subjects.Applied{URLs: r.internalURLs(last), Warnings: r.Warnings}, true, nil
}

// internalURLs returns the URLs of the routes that are not public.
func (r Record) internalURLs(report subjects.Observation) []string {
	var urls []string
	for _, status := range report.Routes {
		internal := func(route spec.Route) bool { return !route.Public && r.Entry.NodeRoute(route).Key() == status.Key() }
		if slices.ContainsFunc(r.Entry.Definition.Routes(), internal) {
			urls = append(urls, status.URL)
		}
	}
	return urls
}

func (r Record) head() subjects.Head {
	e := r.Entry
	return subjects.Head{Stamp: e.Stamp, Kind: subjects.KindService, Name: e.Service, Tombstone: e.Tombstone,
		Trial: e.Data != nil && e.Data.Trial}
}
