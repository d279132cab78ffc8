package state

import (
	"context"
	"fmt"
	"slices"

	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/subjects"
)

// SaveService replaces a service's record, and adds a revision to its history if there is one. A number that
// the record has given out already is archived first, and a new one last, so that no crash leaves it with the wrong revision.
func (s *State) SaveService(ctx context.Context, record Service, revision *Revision) error {
	old, _ := s.Services.Get(record.Name)
	if revision != nil && revision.Revision <= old.LastRevision {
		if err := s.archive(ctx, *revision); err != nil {
			return err
		}
		revision = nil
	}
	if err := s.Services.Put(record.Name, record); err != nil {
		return err
	}
	if revision == nil {
		return nil
	}
	return s.archive(ctx, *revision)
}

// Assign stores that a node should run one of a service's targets, or with "" nothing, and returns the entry to send.
// seen is the stamp that the node last reported. A slot that says the same already keeps its stamp, if the node would take that.
// With a duty, the node also keeps the schedules of its jobs.
func (s *State) Assign(service, node, target string, duty *subjects.JobDuty, seen subjects.Stamp) (subjects.ServiceEntry, error) {
	if _, known := s.Nodes.Get(node); !known {
		return subjects.ServiceEntry{}, fmt.Errorf("node %s was removed", node)
	}
	record, _ := s.Services.Get(service)
	use := record.DataUse(target)
	slot, exists := s.Slot(service, node)
	if !exists || slot.Target != target || !slot.Follows(seen) || !slot.Says(use) || (slot.Jobs == nil) != (duty == nil) {
		stamp, err := s.NewStamp()
		if err != nil {
			return subjects.ServiceEntry{}, err
		}
		stamp.Overrides = slot.Overrides
		if seen.Direct {
			stamp.Overrides = seen.Change
		}
		slot = Slot{Stamp: stamp, Target: target, Tombstone: target == "", Data: use, Jobs: duty}
		if err := s.putSlot(service, node, slot); err != nil {
			return subjects.ServiceEntry{}, err
		}
	}
	if slot.Tombstone { // a sync may confirm it, and so drop the slot, at any moment
		return subjects.ServiceEntry{
			Stamp: slot.Stamp, Service: service, Tombstone: true, Data: slot.Data,
			LetJobsEnd: record.letsJobsEnd(), Interim: record.awaitsDataOn(node),
		}, nil
	}
	entry, ok := s.Entry(service, node)
	if !ok {
		return entry, fmt.Errorf("node %s was removed", node)
	}
	return entry, nil
}

func (s *State) putSlot(service, node string, slot Slot) error {
	return s.Placements.Update(service, func(p *Placement) error {
		if p.Nodes == nil {
			p.Nodes = map[string]Slot{}
		}
		p.Service, p.Nodes[node] = service, slot
		return nil
	})
}

// ServersOf returns the nodes that should serve a route.
func (s *State) ServersOf(route subjects.Route) []string {
	if route.On != "" {
		return []string{route.On}
	}
	return s.Edges()
}

// PutRoute stores a route under a new stamp. A node that owes its removal, and will not serve it again, goes on owing that.
func (s *State) PutRoute(route subjects.Route) (subjects.RouteEntry, error) {
	stamp, err := s.NewStamp()
	if err != nil {
		return subjects.RouteEntry{}, err
	}
	entry, servers := subjects.RouteEntry{Stamp: stamp, Route: route}, s.ServersOf(route)
	return entry, s.EdgeRoutes.Update(route.Key(), func(r *EdgeRoute) error {
		r.RouteEntry, r.Owed = entry, slices.DeleteFunc(r.Owed, func(node string) bool { return slices.Contains(servers, node) })
		return nil
	})
}

// RemoveRoute stores a route's tombstone, and returns it with the nodes to send it to.
func (s *State) RemoveRoute(route subjects.Route) (subjects.RouteEntry, []string, error) {
	stamp, err := s.NewStamp()
	if err != nil {
		return subjects.RouteEntry{}, nil, err
	}
	entry := subjects.RouteEntry{Stamp: stamp, Tombstone: true, Route: route.Brief()}
	nodes := slices.DeleteFunc(s.ServersOf(route), func(name string) bool {
		node, _ := s.Nodes.Get(name)
		return !route.CanBeNamedTo(node.Registration)
	})
	err = s.EdgeRoutes.Update(route.Key(), func(r *EdgeRoute) error {
		switch {
		case r.Generation != 0 && r.Service != route.Service:
			nodes = nil // another service has taken the name since
		case len(nodes)+len(r.Owed) == 0:
			return kv.ErrDelete
		default:
			r.RouteEntry, r.Owed = entry, slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Owed, nodes))))
		}
		return nil
	})
	return entry, nodes, err
}
