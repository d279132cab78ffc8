package state

import (
	"maps"
	"slices"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// A Node is a record of the bucket nodes, by name.
type Node struct {
	Name string `json:"name"`
	Role string `json:"role"`
	Edge bool   `json:"edge,omitempty"`
	// Token is the join token that is still unused.
	Token *Token `json:"token,omitempty"`
	// Account is the node's NATS account, and Key the fingerprint of its
	// certificate's key. Both are set by joining.
	Account string `json:"account,omitempty"`
	Key     string `json:"key,omitempty"`
	// Registration is set once its agent has connected.
	Registration *subjects.Registration `json:"registration,omitempty"`
	// Cordoned keeps new services off it.
	Cordoned bool `json:"cordoned,omitempty"`
	// Status is the last that was announced.
	Status string `json:"status,omitempty"`
}

// A Token is the public half of a join token.
type Token struct {
	Account string    `json:"account"`
	Expires time.Time `json:"expires"`
}

// Standing returns what the node's certificate should say of it.
func (n Node) Standing() bus.Standing {
	return bus.Standing{Account: n.Account, Role: n.Role, Edge: n.Edge}
}

// Admit opens a hub to the node, or to its token.
func (n Node) Admit(hub *bus.Hub) error {
	if n.Token != nil && time.Now().Before(n.Token.Expires) {
		return hub.AdmitToken(n.Name, n.Token.Account, n.Token.Expires)
	} else if n.Account != "" {
		return hub.AdmitNode(n.Name, n.Account)
	}
	return nil
}

// ServesEdge reports whether public routes go to the node.
func (n Node) ServesEdge() bool { return n.Edge && n.Registration != nil }

// Addresses returns where other nodes reach the node.
func (n Node) Addresses() []string {
	if n.Registration == nil {
		return nil
	}
	return n.Registration.Addresses
}

// A Revocation is a record of the bucket revoked, by NATS key. It outlives the
// node or user that it was for.
type Revocation struct {
	Kind string `json:"kind"` // bus.KindNode or bus.KindUser
	Name string `json:"name"`
	// NATSKey is a node's account or a user's key.
	NATSKey string `json:"nats_key"`
	// Key is the fingerprint of an admin's certificate.
	Key string `json:"key,omitempty"`
}

// Apply has a hub refuse the node or user.
func (r Revocation) Apply(hub *bus.Hub) error {
	if r.Kind == bus.KindUser {
		return hub.RevokeUser(r.NATSKey)
	}
	return hub.Revoke(r.NATSKey)
}

// A User is a record of the bucket users, by name.
type User struct {
	subjects.User
	NATSKey     string `json:"nats_key"`
	Key         string `json:"key,omitempty"`
	Certificate string `json:"certificate,omitempty"`
}

// A Service is a record of the bucket services, by name. Writing it is the one
// commit point of every change: placements and edge routes follow from it.
type Service struct {
	Name string `json:"name"`
	// Current is the last target that took effect. It stays after an undeploy.
	Current  *Target `json:"current,omitempty"`
	Deployed bool    `json:"deployed,omitempty"`
	// Next is being rolled out. A master that finds one at start finishes it.
	Next         *Target `json:"next,omitempty"`
	LastRevision int     `json:"last_revision,omitempty"`
	// DataNode has the service's data, deployed or not, and Data says which that is.
	DataNode string        `json:"data_node,omitempty"`
	Data     subjects.Data `json:"data,omitzero"`
	// Reuses is the old copy on DataNode that Data began as, after going back to it.
	Reuses *subjects.Data `json:"reuses,omitempty"`
	// Copies are the nodes that have old data, the latest last. Carried has the volumes that were copied from each as the
	// service left it. A node that the first release left is not in it.
	Copies  []string            `json:"copies,omitempty"`
	Carried map[string][]string `json:"carried,omitempty"`
	// Stranded says that it was undeployed because its node was removed. Bringing its data back deploys it again.
	Stranded bool      `json:"stranded,omitempty"`
	Transfer *Transfer `json:"transfer,omitempty"`
	// Tried has the secrets' versions of the last change, so that one that failed is not tried for ever.
	Tried map[string]string `json:"tried,omitempty"`
}

// Running returns the target that should be running, or nil.
func (s Service) Running() *Target {
	if s.Deployed {
		return s.Current
	}
	return nil
}

// Targets returns what the service has a claim on: what runs and what is coming.
func (s Service) Targets() []*Target {
	return slices.DeleteFunc([]*Target{s.Running(), s.Next}, func(t *Target) bool { return t == nil })
}

// Claiming returns the targets whose hostnames and ports no other service may take. A stranded service has its own
// back from the start of a transfer, since the commit deploys it.
func (s Service) Claiming() []*Target {
	if s.Stranded && s.Transfer != nil {
		return append(s.Targets(), s.Current)
	}
	return s.Targets()
}

// Number returns a workload's revision: the current one if neither definition nor images differ, and else a new one.
func (s *Service) Number(w subjects.Workload) int {
	if s.Current != nil && s.Current.Definition.Equal(w.Definition) && maps.Equal(s.Current.Images, w.Images) {
		return s.Current.Revision
	}
	s.LastRevision++
	return s.LastRevision
}

// A Target is a workload and the nodes for it. Its Revision is 0 until its images are pinned.
type Target struct {
	ID     string    `json:"id"`
	Action string    `json:"action"`
	Actor  string    `json:"actor"`
	Time   time.Time `json:"time"`
	Nodes  []string  `json:"nodes"`
	// Unfit are the architectures that its images have proved not to be for.
	Unfit []string `json:"unfit,omitempty"`
	// NewData, on a service's Next, begins with whatever is in the volumes.
	NewData *subjects.Data `json:"new_data,omitempty"`
	// Once is set from the pinning of a new revision until its components with once are known to have succeeded.
	Once *Once `json:"once,omitempty"`
	// SkipsOnce says that the operator does not want those run.
	SkipsOnce bool `json:"skips_once,omitempty"`
	// Vars are the values that the operator set for the definition.
	Vars map[string]string `json:"vars,omitempty"`
	subjects.Workload
}

// A Once is one request to run a revision's components with once, on one node.
type Once struct {
	ID   string `json:"id"`
	Node string `json:"node"`
}

// Load returns the workload of a target that may be nil.
func (t *Target) Load() *subjects.Workload {
	if t == nil {
		return nil
	}
	return &t.Workload
}

// A Revision is a record of the bucket services, by "<name>.<number>".
type Revision struct {
	Target
	// Failure is why it never became ready.
	Failure string `json:"failure,omitempty"`
}

// A Placement is a record of the bucket placements, by service.
type Placement struct {
	Service string `json:"service"`
	// Nodes has what each node was last told, or is owed.
	Nodes map[string]Slot `json:"nodes"`
}

// A Slot is one node's entry for a service. A tombstone stays until the node confirms it.
type Slot struct {
	subjects.Stamp
	// Target is the ID of the service's Current or Next, or of its transfer's Trial.
	Target    string `json:"target,omitempty"`
	Tombstone bool   `json:"tombstone,omitempty"`
	// Data is as it was when the slot was written, so that no sync tells a node of a commit ahead of the master's own steps.
	Data *subjects.DataUse `json:"data,omitempty"`
	// Jobs is set in at most one slot of a service.
	Jobs *subjects.JobDuty `json:"jobs,omitempty"`
}

// An EdgeRoute is a record of the bucket edge_routes, by the route's key.
type EdgeRoute struct {
	subjects.RouteEntry
	// Owed are the nodes that have yet to confirm that they no longer serve it.
	Owed []string `json:"owed,omitempty"`
}

// IsFor reports whether a node should serve the route.
func (r EdgeRoute) IsFor(n Node) bool {
	return !r.Tombstone && (r.On == n.Name || r.On == "" && n.ServesEdge())
}
