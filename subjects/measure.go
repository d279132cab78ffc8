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
	// Requests counts l4 and tcp connections and udp sessions too, and Errors those that got a 5xx or no connection.
	Requests uint32 `json:"requests"`
	Errors   uint32 `json:"errors"`
	// Latency counts the requests whose reply began within 1 ms, else 2, 4 and so on; the last has the rest.
	Latency [16]uint32 `json:"latency"`
	// Abandoned counts those of Requests whose client left before a reply began. Their latency is how long it waited.
	Abandoned uint32 `json:"abandoned,omitempty"`
	// Waiting counts the requests whose reply has not begun yet. Only the current sample has it.
	Waiting uint32 `json:"waiting,omitempty"`
	// Refused are not among Requests.
	Refused Refusals `json:"refused,omitzero"`
}

// Refusals count the requests and connections that the proxy turned away, by reason.
type Refusals struct {
	Allow       uint64 `json:"allow,omitempty"`
	From        uint64 `json:"from,omitempty"`
	Auth        uint64 `json:"auth,omitempty"`
	RateLimit   uint64 `json:"rate_limit,omitempty"`
	MaxBody     uint64 `json:"max_body,omitempty"`
	Maintenance uint64 `json:"maintenance,omitempty"`
	// Path counts those whose path could be read as another route's.
	Path uint64 `json:"path,omitempty"`
	// Malformed and NoRoute count requests that are no service's.
	Malformed uint64 `json:"malformed,omitempty"`
	NoRoute   uint64 `json:"no_route,omitempty"`
}

// ByReason returns the counts, under their names in JSON.
func (r Refusals) ByReason() map[string]uint64 {
	return map[string]uint64{
		"allow": r.Allow, "from": r.From, "auth": r.Auth, "rate_limit": r.RateLimit, "max_body": r.MaxBody,
		"maintenance": r.Maintenance, "path": r.Path, "malformed": r.Malformed, "no_route": r.NoRoute,
	}
}

// Add adds another's counts.
func (r *Refusals) Add(other Refusals) {
	r.Allow += other.Allow
	r.From += other.From
	r.Auth += other.Auth
	r.RateLimit += other.RateLimit
	r.MaxBody += other.MaxBody
	r.Maintenance += other.Maintenance
	r.Path += other.Path
	r.Malformed += other.Malformed
	r.NoRoute += other.NoRoute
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
