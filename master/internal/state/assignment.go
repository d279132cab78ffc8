package state

import (
	"errors"
	"slices"

	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/subjects"
)

// An Assignment is everything that one node should have.
type Assignment struct {
	Services []subjects.ServiceEntry
	Routes   []subjects.RouteEntry
}

// Assignment derives a node's assignment.
func (s *State) Assignment(n Node) Assignment {
	a, routes := Assignment{Services: s.entries(n.Name)}, s.routesOn.Get(n.Name)
	for i, e := range a.Services {
		a.Services[i] = e.For(n.Registration)
	}
	if n.ServesEdge() {
		routes = s.EdgeRoutes.All()
	}
	for _, r := range routes {
		owed := slices.Contains(r.Owed, n.Name)
		if (owed || r.IsFor(n)) && r.CanBeNamedTo(n.Registration) {
			r.Tombstone = owed
			a.Routes = append(a.Routes, r.For(n.Registration))
		}
	}
	return a
}

func (s *State) entries(node string) (entries []subjects.ServiceEntry) {
	for _, p := range s.placementsOn.Get(node) {
		if entry, ok := s.Entry(p.Service, node); ok {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Slot returns what a node was last told of a service.
func (s *State) Slot(service, node string) (Slot, bool) {
	p, _ := s.Placements.Get(service)
	slot, ok := p.Nodes[node]
	return slot, ok
}

// Entry returns a node's entry for a service. There is none in the moment
// between a rollout's end and the rewriting of a slot that it outdated.
func (s *State) Entry(service, node string) (subjects.ServiceEntry, bool) {
	slot, ok := s.Slot(service, node)
	entry := subjects.ServiceEntry{Stamp: slot.Stamp, Service: service, Tombstone: slot.Tombstone, Data: slot.Data, Jobs: slot.Jobs}
	record, _ := s.Services.Get(service)
	if !ok || slot.Tombstone {
		entry.LetJobsEnd, entry.Interim = record.letsJobsEnd(), record.awaitsDataOn(node)
		return entry, ok
	}
	if t := record.Transfer; t != nil && t.Trial != nil && t.Trial.ID == slot.Target {
		entry.Workload = t.Trial.Workload
		return entry, true
	}
	for _, t := range record.Targets() {
		if t.ID != slot.Target {
			continue
		}
		entry.Workload, entry.Committed = t.Workload, t != record.Next
		if t.Once != nil && t.Once.Node == node {
			entry.Once = t.Once.ID
		}
		entry.Data = record.DataUse(t.ID) // which is no longer Fresh once it is committed
		return entry, slot.Says(entry.Data)
	}
	return entry, false
}

// letsJobsEnd reports whether a tombstone is only for a move or a restore, which can wait for a job.
func (s Service) letsJobsEnd() bool { return s.Running() != nil && s.Current.Definition.HasJobs() }

// awaitsDataOn reports whether a node is the target of a restore or a move.
func (s Service) awaitsDataOn(node string) bool { return s.Transfer != nil && s.Transfer.To == node }

// IsHeld reports whether a node has an entry that is not in the master's history.
// The head must have been read before this call: the master writes before it sends.
func (s *State) IsHeld(node string, head subjects.Head) bool {
	if head.Trial { // nobody has been served by it
		return false
	}
	slot, known := s.Slot(head.Name, node)
	stamp := slot.Stamp
	if head.Kind == subjects.KindRoute {
		var route EdgeRoute
		route, known = s.EdgeRoutes.Get(head.Name)
		stamp = route.Stamp
	}
	if !known {
		return !head.Tombstone
	}
	return !stamp.Follows(head.Stamp)
}

// Confirm drops a tombstone that a node has carried out.
func (s *State) Confirm(node string, head subjects.Head) error {
	if head.Kind == subjects.KindRoute {
		return s.dropDebt(head.Name, node, func(r EdgeRoute) bool { return r.Generation <= head.Generation })
	}
	return s.dropSlot(head.Name, node, func(slot Slot) bool {
		return slot.Tombstone && (slot.Generation <= head.Generation || head.Direct)
	})
}

// Forget drops all that a removed node was told or owes.
func (s *State) Forget(node string) error {
	var errs []error
	for _, p := range s.placementsOn.Get(node) {
		errs = append(errs, s.dropSlot(p.Service, node, func(Slot) bool { return true }))
	}
	for _, r := range s.EdgeRoutes.All() {
		if r.On == node {
			errs = append(errs, s.EdgeRoutes.Delete(r.Key()))
		}
		errs = append(errs, s.dropDebt(r.Key(), node, func(EdgeRoute) bool { return true }))
	}
	return errors.Join(errs...)
}

func (s *State) dropSlot(service, node string, when func(Slot) bool) error {
	if slot, ok := s.Slot(service, node); !ok || !when(slot) {
		return nil
	}
	return s.Placements.Update(service, func(p *Placement) error {
		if when(p.Nodes[node]) {
			delete(p.Nodes, node)
		}
		if len(p.Nodes) == 0 {
			return kv.ErrDelete
		}
		return nil
	})
}

func (s *State) dropDebt(key, node string, when func(EdgeRoute) bool) error {
	if r, _ := s.EdgeRoutes.Get(key); !slices.Contains(r.Owed, node) {
		return nil
	}
	return s.EdgeRoutes.Update(key, func(r *EdgeRoute) error {
		if when(*r) {
			r.Owed = slices.DeleteFunc(r.Owed, func(name string) bool { return name == node })
		}
		if r.Tombstone && len(r.Owed) == 0 {
			return kv.ErrDelete
		}
		return nil
	})
}

// A Serving is to whom a node serves a hostname, with a certificate of its own.
type Serving int

// The ways of serving. Where a node has several, the last counts.
const (
	NotServed Serving = iota
	Internally
	// OnLAN is a public hostname on its service's own node.
	OnLAN
	AsEdge
)

// Serves returns how a node's assignment has it serve a hostname.
func (s *State) Serves(n Node, hostname string) (how Serving) {
	for _, r := range s.routesNamed.Get(hostname) {
		switch {
		case !r.IsFor(n) || slices.Contains(r.Owed, n.Name):
		case r.Internal:
			how = Internally
		default:
			return AsEdge
		}
	}
	for _, e := range s.entries(n.Name) {
		switch {
		case e.Tombstone:
		case slices.Contains(e.LANCertificateNames(), hostname):
			return OnLAN
		case slices.Contains(e.CertificateNames(), hostname):
			how = Internally
		}
	}
	return how
}

// IsPublic reports whether edges serve a hostname.
func (s *State) IsPublic(hostname string) bool {
	return slices.ContainsFunc(s.routesNamed.Get(hostname), func(r EdgeRoute) bool { return !r.Tombstone && !r.Internal })
}

// Edges returns the nodes that serve public routes.
func (s *State) Edges() []string {
	var names []string
	for _, n := range s.byEdge.Get("true") {
		names = append(names, n.Name)
	}
	return names
}
