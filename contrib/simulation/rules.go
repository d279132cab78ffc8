package simulation

import (
	"fmt"
	"slices"
	"strings"

	agent "github.com/metacircular/mcp/agent/simulated"
	master "github.com/metacircular/mcp/master/simulated"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// check is made after every step.
func (w *world) check() {
	var haveThePort []string
	for _, s := range w.services {
		record := w.master.Record(s.name)
		if takesNodePort(record.Running) {
			haveThePort = append(haveThePort, s.name)
		}
		hadNodeLeft := slices.ContainsFunc(s.nodes, func(name string) bool { return w.nodeNamed(name) != nil })
		if record.Running == nil && s.nodes != nil && !hadNodeLeft && s.mayBe != nil { // no other node would take it
			s.mayBe = append(s.mayBe, undeployed)
		}
		s.nodes = record.Nodes
		if image := imageOf(record.Running); s.mayBe != nil && !slices.Contains(s.mayBe, image) {
			w.violate("an acknowledged change is lost: the store has %s for %s, which may be %v", image, s.name, s.mayBe)
		}
		if s.hasData {
			w.checkWriters(s)
		}
	}
	if len(haveThePort) > 1 {
		w.violate("%v each have port %d of their nodes, so a client could reach the wrong one", haveThePort, databasePort)
	}
}

// databasePort is that of an internal tcp route, which any number of services may have.
const databasePort = 5432

func takesNodePort(w *subjects.Workload) bool {
	return w != nil && slices.ContainsFunc(w.Definition.Routes(), func(r spec.Route) bool {
		return r.Port == databasePort && !w.NodeRoute(r).NameOnly
	})
}

// checkWriters leaves out an instance on trial, which nothing reaches and whose data counts only after the commit.
func (w *world) checkWriters(s *service) {
	if w.master.Record(s.name).Fresh {
		s.allow(w.everyVersion(s))
	}
	var writers []string
	for _, n := range w.nodes {
		instances := n.agent.Instances(s.name)
		slices.SortStableFunc(instances, func(a, b agent.Instance) int { return strings.Compare(a.Component, b.Component) }) // the app first
		for _, instance := range instances {
			if !instance.Running || n.agent.OnTrial(s.name) && !instance.Routed {
				continue
			}
			if !instance.IsJob || !slices.Contains(writers, n.name) { // a job works beside the app
				writers = append(writers, n.name)
			}
			if version := n.agent.Version(s.name); !s.mayHave(version) {
				w.violate("acknowledged data is lost: %s runs on %s with version %d, and may have %v", s.name, n.name, version, s.versions)
			}
		}
	}
	if len(writers) > 1 {
		w.violate("the data of %s has writers on %v", s.name, writers)
	}
}

// checkNode is made after an agent's action: its proxy leads only to what is ready, as far as it can know.
func (w *world) checkNode(n *node, s *service, action fmt.Stringer) {
	if n.killed[s.name] {
		n.killed[s.name] = action.String() != "look"
	}
	for _, instance := range n.agent.Instances(s.name) {
		if instance.Routed && !instance.Ready && !n.killed[s.name] {
			w.violate("%s leads %s to an instance that is not ready, after: %v", n.name, s.name, action)
		}
		if instance.Routed {
			n.wasReady[s.name] = true
		}
	}
}

// checkCall is made before the master's call leaves.
func (w *world) checkCall(s *service, call master.Call) {
	if call.Route != nil && !call.Route.Tombstone {
		w.checkRoute(s, call.Route.Route)
	}
	if call.Entry == nil || !call.Entry.Tombstone || s.isAhead { // edges may then have routes that the master does not know
		return
	}
	// Edges stop using a node before it stops serving, unless the master has tried to tell them and could not.
	for _, stored := range w.master.Routes(s.name) {
		for _, edge := range w.nodes {
			served := edge.routes[stored.Key()]
			leadsThere := !served.Tombstone && !served.Paused && slices.Contains(served.Nodes, call.Node)
			if leadsThere && edge.missed[stored.Key()] < served.Generation+1 && s.stops(w.nodeNamed(call.Node)) {
				w.violate("%s is stopped on %s, to which %s still leads %s", s.name, call.Node, edge.name, stored.Key())
			}
		}
	}
}

// stops reports whether a tombstone would end something that serves.
func (s *service) stops(n *node) bool {
	return n != nil && slices.ContainsFunc(n.agent.Instances(s.name), func(i agent.Instance) bool { return i.Routed })
}

// checkRoute wants every node of a route to have had the service ready.
// Data cannot be anywhere else, so its route may lead to a failure, and a service that is stopped moves without being started.
func (w *world) checkRoute(s *service, route subjects.Route) {
	if s.hasData || s.everStopped {
		return
	}
	for _, name := range route.Nodes {
		if n := w.nodeNamed(name); n != nil && !n.wasReady[s.name] {
			w.violate("the route %s leads to %s, where %s has never been ready", route.Key(), name, s.name)
		}
	}
}

// underNoInstance does work that may replace a volume's data, which it must not while that is in use.
func (w *world) underNoInstance(n *node, service string, work func() error) error {
	before := n.agent.Version(service)
	err := work()
	runs := slices.ContainsFunc(n.agent.Instances(service), func(i agent.Instance) bool { return i.Running })
	if runs && n.agent.Version(service) != before {
		w.violate("the data of %s on %s is replaced under an instance that runs", service, n.name)
	}
	return err
}

// difference says how the fleet differs from the store, or is empty.
func (w *world) difference() string {
	for _, s := range w.services {
		record := w.master.Record(s.name)
		if w.mend(s) {
			return "the operator still has work for " + s.name
		}
		if w.master.Busy(s.name) || record.RollingOut || w.master.Tend(s.name, w.now) && !w.cannotRun(record) {
			return "the master still has work for " + s.name
		}
		if difference := w.dutyDifference(s, record); difference != "" {
			return difference
		}
		for _, n := range w.nodes {
			if got, want := n.runs(s.name), n.shouldRun(record); got != want {
				return fmt.Sprintf("%s runs %q of %s, and should run %q", n.name, got, s.name, want)
			}
			if got, want := n.serves(s.name), n.shouldServe(record); !slices.Equal(got, want) {
				return fmt.Sprintf("%s serves %q of %s, and should serve %q", n.name, got, s.name, want)
			}
		}
	}
	return ""
}

// cannotRun reports whether a service's image fails where it is, so that a transfer there never sees it ready.
func (w *world) cannotRun(record master.Record) bool {
	return record.Running != nil && slices.ContainsFunc(record.Nodes, func(name string) bool {
		n := w.nodeNamed(name)
		return n != nil && n.behaviour(*record.Running) != agent.Behaviour{}
	})
}

// runs returns the images of a service that a node serves.
func (n *node) runs(service string) (images string) {
	for _, instance := range n.agent.Instances(service) {
		if instance.Ready {
			images += instance.Image
		}
	}
	return images
}

func (n *node) shouldRun(record master.Record) string {
	if !slices.Contains(record.Nodes, n.name) || len(record.Running.Stopped) > 0 ||
		n.behaviour(*record.Running) != (agent.Behaviour{}) {
		return ""
	}
	return imageOf(record.Running)
}

func (n *node) serves(service string) (routes []string) {
	for _, e := range n.routes {
		if e.Service == service && !e.Tombstone {
			routes = append(routes, describe(e.Route))
		}
	}
	slices.Sort(routes)
	return routes
}

func (n *node) shouldServe(record master.Record) (routes []string) {
	if !n.isEdge || record.Running == nil {
		return nil
	}
	for _, route := range record.Running.PublicRoutes(record.Nodes) {
		routes = append(routes, describe(route))
	}
	slices.Sort(routes)
	return routes
}

func describe(r subjects.Route) string {
	return fmt.Sprint(r.Label(), r.Nodes, r.Paused, r.Guards, r.Secrets, r.Maintenance != nil)
}

// checkEdge is made after an edge has taken a route. Whatever it has missed, and in whatever order the rest came,
// it must not send the guarded path on by an open route whose guards a node would believe.
func (w *world) checkEdge(n *node) {
	for _, e := range n.routes {
		isOpenRoot := !e.Tombstone && e.Path == "" && e.Hostname == e.Service+".example.com"
		if isOpenRoot && e.Guards != "" && !slices.Contains(e.Leaves, guardedPath) {
			w.violate("%s serves %s%s with no sign-in", n.name, e.Hostname, guardedPath)
		}
	}
}
