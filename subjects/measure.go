package subjects

import "time"

var (
	// Top measures every running instance, for half a second.
	Top = Call[PageRequest, Page[InstanceUsage]]{Scope: ScopeAPI, Verb: "top", ReadOnly: true}
	// Traffic returns a service's requests of the last half hour, from all nodes together.
	Traffic = Call[ServiceRequest, Page[Sample]]{Scope: ScopeAPI, Verb: "traffic", ReadOnly: true}
	// PathList lists how each edge reaches each node that it has routes to.
	PathList = Call[PageRequest, Page[EdgePath]]{Scope: ScopeAPI, Verb: "path.list", ReadOnly: true}
	// StoreCheck checks each stream of the store.
	StoreCheck = Call[Empty, StoreHealth]{Scope: ScopeAPI, Verb: "store.check", ReadOnly: true}

	// NodeTop is top for one node.
	NodeTop = Call[PageRequest, Page[InstanceUsage]]{Scope: ScopeNode, Verb: "instance.top"}
	// NodeTraffic returns the requests for a service that came in at one node.
	NodeTraffic = Call[ServiceRequest, Page[Sample]]{Scope: ScopeNode, Verb: "service.traffic"}
	// NodePaths reports an edge's links.
	NodePaths = Call[PageRequest, Page[Path]]{Scope: ScopeNode, Verb: "path.list"}
)

// An InstanceUsage is a row of `mcp top`.
type InstanceUsage struct {
	Service   string `json:"service"`
	Component string `json:"component"`
	Node      string `json:"node"`
	// CPU is in cores, and Memory in bytes, without the file cache.
	CPU    float64 `json:"cpu"`
	Memory uint64  `json:"memory"`
	// MemoryLimit is the definition's.
	MemoryLimit uint64 `json:"memory_limit,omitempty"`
	// Problem is why it could not be measured.
	Problem string `json:"problem,omitempty"`
}

// SampleInterval is the length of a Sample, and SampleWindow how long nodes keep them.
const (
	SampleInterval = 10 * time.Second
	SampleWindow   = 30 * time.Minute
)

// A Sample is ten seconds of a service's traffic. There is none for a time without any.
type Sample struct {
	Time time.Time `json:"time"`
	// Requests counts l4 and tcp connections too, and Errors those that got a 5xx or no connection.
	Requests uint32 `json:"requests"`
	Errors   uint32 `json:"errors"`
	// Latency counts the requests whose reply began within 1 ms, else 2, 4 and so on; the last has the rest.
	Latency [16]uint32 `json:"latency"`
}

// An EdgePath is a Path from an edge.
type EdgePath struct {
	Edge string `json:"edge"`
	Path
}

// StoreHealth is the state of the store, as the master that leads sees it.
type StoreHealth struct {
	Streams  int `json:"streams"`
	Replicas int `json:"replicas"`
	// Problems name their streams.
	Problems []string `json:"problems,omitempty"`
	// Time, Version and Disk are the master's own.
	Time    time.Time `json:"time"`
	Version string    `json:"version"`
	Disk    Usage     `json:"disk"`
}
