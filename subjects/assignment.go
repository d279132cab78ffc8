package subjects

import (
	"net/netip"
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
// than the one it has, or whose stamp is the same. The master replaces a direct
// entry only by naming it.
type Stamp struct {
	Generation uint64 `json:"generation"`
	// Change is random, to tell apart two histories that reach one generation.
	Change string `json:"change"`
	// Direct marks an entry that an operator made on the node, with --direct.
	Direct bool `json:"direct,omitempty"`
	// Overrides is the Change of the direct entry that this one may replace.
	Overrides string `json:"overrides,omitempty"`
}

// Follows reports whether an entry with this stamp may replace one with old.
func (s Stamp) Follows(old Stamp) bool {
	if s == old || s.withheld() == old {
		return true
	}
	return s.Generation > old.Generation && (s.Direct || !old.Direct || s.Overrides == old.Change)
}

// A ServiceEntry is what one node should run of one service.
type ServiceEntry struct {
	Stamp
	Service string `json:"service"`
	// Tombstone says to run nothing. Only it removes a service.
	Tombstone bool `json:"tombstone,omitempty"`
	// Committed says that there is nothing to go back to: if the entry fails, the
	// node keeps trying it. Otherwise it goes back to what it ran before.
	Committed bool `json:"committed,omitempty"`
	// Data is set for a service that has had data, in a tombstone too.
	Data *DataUse `json:"data,omitempty"`
	// Once, if it is set, has the node run the components with once. It runs each at most once for one value of this.
	Once string `json:"once,omitempty"`
	// Jobs is set for the one node that runs the scheduled jobs.
	Jobs *JobDuty `json:"jobs,omitempty"`
	// LetJobsEnd has a tombstone wait for the jobs that are running, since the service is only moving.
	LetJobsEnd bool `json:"let_jobs_end,omitempty"`
	// Interim says that a tombstone only makes way for other data on the same node, so the service is not being removed.
	Interim bool `json:"interim,omitempty"`
	Workload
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
	// Trial marks an entry that runs a service on data which is not committed.
	Trial bool `json:"trial,omitempty"`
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
	// Zone is the internal DNS zone.
	Zone string `json:"zone,omitempty"`
	// Masters are where agents link to each of three masters.
	Masters []string `json:"masters,omitempty"`
	// Registries are those that the master has a login for.
	Registries []string `json:"registries,omitempty"`
	// ACME is the directory that public certificates come from, if any.
	ACME string `json:"acme,omitempty"`
	// ACMEZones are those in which the master answers DNS challenges, so that any name there can have such a certificate.
	ACMEZones []string `json:"acme_zones,omitempty"`
	// NodeCerts says that the master gives a service's own node certificates as it does to edges. The first release does not.
	NodeCerts bool `json:"node_certs,omitempty"`
	// Supplied identifies the operator's own certificate for each hostname that has one.
	Supplied map[string]string `json:"supplied,omitempty"`
	// RemovedKeys are the fingerprints of removed users' certificates.
	RemovedKeys []string `json:"removed_keys,omitempty"`
	// BackendCIDRs confine the backends of manual routes, and with ConfineNodes the nodes' addresses too.
	BackendCIDRs []netip.Prefix `json:"backend_cidrs,omitempty"`
	ConfineNodes bool           `json:"confine_nodes,omitempty"`
}

// AnswersDNSFor reports whether a hostname is in one of ACMEZones. The names of the internal zone are not for a CA to publish.
func (f Fleet) AnswersDNSFor(hostname string) bool {
	inZone := slices.ContainsFunc(f.ACMEZones, func(zone string) bool { return spec.InDomain(hostname, zone) })
	return inZone && !spec.InDomain(hostname, f.Zone)
}

// A Peer is a node as other nodes see it.
type Peer struct {
	Name string `json:"name"`
	// Key is the fingerprint of the node's public key.
	Key       string   `json:"key"`
	Edge      bool     `json:"edge,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
	// Tunnel has the addresses at which an edge takes tunnels.
	Tunnel []string `json:"tunnel,omitempty"`
}
