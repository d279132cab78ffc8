package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// PS lists the instances of every deployed or held service.
func (v View) PS(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Instance], error) {
	v.Fleet.Settled(ctx)
	return bus.PageOf(v.instances(), func(i subjects.Instance) string { return i.Service + " " + i.Node }, req), nil
}

func (v View) instances() []subjects.Instance {
	var rows []subjects.Instance
	listed := map[[2]string]bool{}
	for _, s := range v.State.Services.All() {
		for _, t := range s.Targets() {
			for _, node := range t.Nodes {
				if key := [2]string{s.Name, node}; !listed[key] {
					listed[key] = true
					rows = append(rows, instancesOn(node, v.Fleet.Presence(node), t)...)
				}
			}
		}
	}
	for _, n := range v.State.Nodes.All() {
		p := v.Fleet.Presence(n.Name)
		for name, o := range p.Services {
			if !listed[[2]string{name, n.Name}] && v.State.IsHeld(n.Name, o.Head) {
				rows = append(rows, observed(n.Name, p, o)...)
			}
		}
	}
	return rows
}

// instancesOn returns what a node reports of a target's service, or else a row for each component that it should run.
func instancesOn(node string, p fleet.Presence, t *state.Target) []subjects.Instance {
	if o := p.Services[t.Definition.Name]; len(o.Instances) > 0 {
		return observed(node, p, o)
	}
	var rows []subjects.Instance
	for _, c := range t.Definition.Components {
		row := subjects.Instance{Service: t.Definition.Name, Component: c.Name, Node: node, Version: c.Version(),
			Comment: t.Definition.Comment, Revision: t.Revision, State: subjects.StatePending, Reason: "its node has not started it yet"}
		if o := p.Services[row.Service]; o.Tombstone && o.Direct {
			row.State, row.Reason = subjects.StateStopped, "it was undeployed with --direct"
		}
		rows = append(rows, vouch(row, p))
	}
	return rows
}

func observed(node string, p fleet.Presence, o subjects.Observation) []subjects.Instance {
	rows := slices.Clone(o.Instances)
	for i, row := range rows {
		row.Service, row.Node, row.Observed = o.Name, node, timeOrNil(p.Heard)
		rows[i] = vouch(row, p)
	}
	return rows
}

// vouch withdraws a state that no connected node stands behind.
func vouch(row subjects.Instance, p fleet.Presence) subjects.Instance {
	switch p.Status {
	case subjects.NodeUnhealthy:
		row.State, row.Reason = subjects.StateUnreachable, "its node does not answer"
	case subjects.NodeUnknown:
		row.State, row.Reason = subjects.StateUnknown, "its node has not reported"
	}
	return row
}

// Notices lists the work that nodes owe, and the entries that they hold.
func (v View) Notices(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Notice], error) {
	v.Fleet.Settled(ctx)
	return bus.PageOf(v.notices(), func(n subjects.Notice) string { return n.Node + " " + n.Service }, req), nil
}

func (v View) notices() []subjects.Notice {
	all := slices.Clone(v.Waiting())
	add := func(kind, node, service, format string, args ...any) {
		all = append(all, subjects.Notice{Kind: kind, Node: node, Service: service, Message: fmt.Sprintf(format, args...)})
	}
	for _, p := range v.State.Placements.All() {
		for node, slot := range p.Nodes {
			services := v.Fleet.Presence(node).Services
			if o, ok := services[p.Service]; ok && v.State.IsHeld(node, o.Head) {
				continue
			} else if slot.Tombstone {
				add(subjects.NoticeOwed, node, p.Service, "%s has yet to remove %s", node, p.Service)
			} else if services != nil && slot.Generation > services[p.Service].Generation {
				add(subjects.NoticeOwed, node, p.Service, "%s has yet to apply the last change to %s", node, p.Service)
			}
		}
	}
	for _, r := range v.State.EdgeRoutes.All() {
		for _, node := range r.Owed {
			add(subjects.NoticeOwed, node, r.Service, "%s has yet to remove the route %s", node, r.Key())
		}
	}
	for _, n := range v.State.Nodes.All() {
		p := v.Fleet.Presence(n.Name)
		for name, o := range p.Services {
			if v.State.IsHeld(n.Name, o.Head) {
				add(subjects.NoticeHeld, n.Name, name, "%s is held on %s: %s, and stays so until you deploy, adopt or otherwise change it through the master", name, n.Name, heldBecause(o.Head))
			}
		}
		for _, head := range p.HeldRoutes {
			add(subjects.NoticeHeld, n.Name, head.Route.Service, "the route %s is held on %s: this master did not make that entry", head.Name, n.Name)
		}
	}
	slices.SortFunc(all, func(a, b subjects.Notice) int {
		return cmp.Or(strings.Compare(a.Node, b.Node), strings.Compare(a.Message, b.Message))
	})
	return all
}

func heldBecause(head subjects.Head) string {
	if head.Direct {
		return "it was changed with --direct"
	}
	return "it is newer than this master's store"
}
