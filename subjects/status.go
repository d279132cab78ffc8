package subjects

import "time"

var (
	// PS lists the instances of every deployed or held service.
	PS = Call[PageRequest, Page[Instance]]{Scope: ScopeAPI, Verb: "ps", ReadOnly: true}
	// Notices lists what needs the operator: work that nodes owe, and held entries.
	Notices = Call[PageRequest, Page[Notice]]{Scope: ScopeAPI, Verb: "notices", ReadOnly: true}

	// ServiceList reports what a node observes of its services.
	ServiceList = Call[PageRequest, Page[Observation]]{Scope: ScopeNode, Verb: "service.list"}
)

// The states of an instance.
const (
	StateRunning     = "running"
	StateStopped     = "stopped"
	StateUnhealthy   = "unhealthy"
	StatePending     = "pending"
	StateUnreachable = "unreachable"
	StateUnknown     = "unknown"
)

// An Instance is a row of `mcp ps`.
type Instance struct {
	Service   string `json:"service"`
	Component string `json:"component"`
	Node      string `json:"node"`
	// State is running, stopped, unhealthy, pending, unreachable or unknown.
	State string `json:"state"`
	// Reason explains a state other than running.
	Reason string `json:"reason,omitempty"`
	// Version is the image's tag.
	Version string     `json:"version"`
	Started *time.Time `json:"started"`
	Comment string     `json:"comment"`
	// ID is the engine's id of the container, or mcp's of the process.
	ID       string `json:"id,omitempty"`
	Revision int    `json:"revision,omitempty"`
	Restarts int    `json:"restarts,omitempty"`
	// Observed is when the node last vouched for the state.
	Observed *time.Time `json:"observed,omitempty"`
}

// An Observation is one service as its node sees it.
type Observation struct {
	Head
	// Data says that the service has a writable volume.
	Data bool `json:"data,omitempty"`
	// Settled says that the node has finished with the entry, well or badly.
	Settled   bool          `json:"settled,omitempty"`
	Instances []Instance    `json:"instances,omitempty"`
	Routes    []RouteStatus `json:"routes,omitempty"`
}

// A Notice is something unfinished or unexpected.
type Notice struct {
	// Kind is "owed" or "held".
	Kind    string `json:"kind"`
	Node    string `json:"node"`
	Service string `json:"service,omitempty"`
	Message string `json:"message"`
}

// The kinds of notice.
const (
	NoticeOwed = "owed"
	NoticeHeld = "held"
)

// Running counts the instances that have been started and have not ended.
func (o Observation) Running() (n int) {
	for _, i := range o.Instances {
		if i.Started != nil {
			n++
		}
	}
	return n
}
