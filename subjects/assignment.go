package subjects

import (
	"slices"

	"github.com/metacircular/mcp/subjects/spec"
)

var (
	// AssignmentList reports the entries that a node has, tombstones included.
	AssignmentList = Call[PageRequest, Page[Head]]{Scope: ScopeNode, Verb: "assignment.list"}
	// AssignmentSync gives a node what it lacks. It applies with its last page.
	AssignmentSync = Call[SyncPage, Empty]{Scope: ScopeNode, Verb: "assignment.sync"}
)

// A Stamp fences an entry. An agent takes an entry whose generation is higher
// than the one it has, or whose stamp is the same.
type Stamp struct {
	Generation uint64 `json:"generation"`
	// Change is random, to tell apart two histories that reach one generation.
	Change string `json:"change"`
}

// Follows reports whether an entry with this stamp may replace one with old.
func (s Stamp) Follows(old Stamp) bool { return s == old || s.Generation > old.Generation }

// A ServiceEntry is what one node should run of one service.
type ServiceEntry struct {
	Stamp
	Service string `json:"service"`
	// Tombstone says to run nothing. Only it removes a service.
	Tombstone bool `json:"tombstone,omitempty"`
	// Committed says that there is nothing to go back to: if the entry fails, the
	// node keeps trying it. Otherwise it goes back to what it ran before.
	Committed bool `json:"committed,omitempty"`
	Workload
}

// A Workload is a revision of a service, and the state that it should be in.
type Workload struct {
	Revision   int           `json:"revision,omitempty"`
	Definition *spec.Service `json:"definition,omitempty"`
	// Images has the pinned image of each container component.
	Images map[string]Image `json:"images,omitempty"`
	// Zone is the internal DNS zone that routes are named in.
	Zone string `json:"zone,omitempty"`
}

// KeptAfter reports whether w stays in place if it fails while replacing old:
// by its definition's choice, or else because an image changed under a writable
// volume, and the old one may not understand what the new one wrote.
func (w Workload) KeptAfter(old Workload) bool {
	if choice := w.Definition.Update.OnFailure; choice != "" {
		return choice == spec.OnFailureKeep
	}
	return slices.ContainsFunc(w.Definition.Components, func(c spec.Component) bool {
		was, ran := old.Images[c.Name]
		return ran && c.HasData() && was.ID != w.Images[c.Name].ID
	})
}

// An Image is a tag resolved to its content.
type Image struct {
	ID string `json:"id"`
	// Digest is NAME@sha256:..., for an image that came from a registry.
	Digest string `json:"digest,omitempty"`
}

// A RouteEntry is a route that a node serves for something that runs elsewhere.
type RouteEntry struct {
	Stamp
	// Tombstone says to stop serving it.
	Tombstone bool `json:"tombstone,omitempty"`
	Route
}

// A Head identifies an entry without its content.
type Head struct {
	Stamp
	// Kind is "service" or "route".
	Kind string `json:"kind"`
	// Name is the service's name or the route's key.
	Name      string `json:"name"`
	Tombstone bool   `json:"tombstone,omitempty"`
	// Route is set for a route that is served.
	Route *Route `json:"route,omitempty"`
}

// The kinds of entry.
const (
	KindService = "service"
	KindRoute   = "route"
)

// A SyncPage is part of a sync.
type SyncPage struct {
	// Sync is the same on every page of one sync.
	Sync string `json:"sync"`
	// Page counts from 1 to Pages.
	Page  int        `json:"page"`
	Pages int        `json:"pages"`
	Items []SyncItem `json:"items"`
}

// A SyncItem has one of its fields set.
type SyncItem struct {
	Service *ServiceEntry `json:"service,omitempty"`
	Route   *RouteEntry   `json:"route,omitempty"`
	// Fleet replaces what the node knows of the others. Its peers follow as items.
	Fleet *Fleet `json:"fleet,omitempty"`
	Peer  *Peer  `json:"peer,omitempty"`
}

// Fleet is what a node knows of the others, to trust and reach them without the master.
type Fleet struct {
	// Version changes whenever the rest does.
	Version string `json:"version"`
	Peers   []Peer `json:"peers,omitempty"`
}

// A Peer is a node as other nodes see it.
type Peer struct {
	Name string `json:"name"`
	// Key is the fingerprint of the node's public key.
	Key       string   `json:"key"`
	Edge      bool     `json:"edge,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
}
