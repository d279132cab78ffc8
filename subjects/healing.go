package subjects

var (
	// NodeCordon keeps new services off a node.
	NodeCordon = Call[NodeRequest, Result]{Scope: ScopeAPI, Verb: "node.cordon"}
	// NodeUncordon undoes node.cordon.
	NodeUncordon = Call[NodeRequest, Result]{Scope: ScopeAPI, Verb: "node.uncordon"}
	// NodeDrain cordons a node, and moves the services that can move.
	NodeDrain = Call[DrainRequest, Result]{Scope: ScopeAPI, Verb: "node.drain"}
	// MasterList lists the masters.
	MasterList = Call[PageRequest, Page[Member]]{Scope: ScopeAPI, Verb: "master.list", ReadOnly: true}

	// NodeReach asks an edge whether it can reach a node.
	NodeReach = Call[NodeRequest, Reached]{Scope: ScopeNode, Verb: "node.reach"}
)

// A NodeRequest names a node.
type NodeRequest struct {
	Name string `json:"name"`
}

// A DrainRequest names the node to drain.
type DrainRequest struct {
	Name string `json:"name"`
	// Migrate moves the services that have data there too.
	Migrate bool `json:"migrate,omitempty"`
}

// Reached is the answer to node.reach.
type Reached struct {
	Reached bool `json:"reached"`
}

// A Member is one master, and a row of `mcp master list`.
type Member struct {
	// Number is from 1 to 3.
	Number int `json:"number"`
	// Addresses take operators, and Leaves take agents.
	Addresses []string `json:"addresses"`
	Leaves    []string `json:"leaves"`
	// Status is leader, standby, behind or unreachable.
	Status string `json:"status,omitempty"`
}

// DiskLow reports whether a disk needs attention: it has under a twentieth free and under 2 GiB, or under 64 MiB.
func (u Usage) DiskLow() bool {
	return u.DiskTotal > 0 && u.DiskFree < max(min(u.DiskTotal/20, 2<<30), 64<<20)
}
