package subjects

import "time"

var (
	// PS lists the instances of every deployed or held service.
	PS = Call[PageRequest, Page[Instance]]{Scope: ScopeAPI, Verb: "ps", ReadOnly: true}
	// Notices lists what needs the operator: work that nodes owe, and held entries.
	Notices = Call[PageRequest, Page[Notice]]{Scope: ScopeAPI, Verb: "notices", ReadOnly: true}

	// List lists the services, wanted beside observed.
	List = Call[PageRequest, Page[Service]]{Scope: ScopeAPI, Verb: "list", ReadOnly: true}
	// Status tells all about one service but its definition.
	Status = Call[ServiceRequest, ServiceStatus]{Scope: ScopeAPI, Verb: "status", ReadOnly: true}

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
	// CrashLoop says that it has been restarted four times in a row.
	CrashLoop bool `json:"crash_loop,omitempty"`
	// Observed is when the node last vouched for the state.
	Observed *time.Time `json:"observed,omitempty"`
}

// A Service is a row of `mcp list`.
type Service struct {
	Name string `json:"name"`
	// Wanted is running, partly-stopped, stopped or undeployed.
	Wanted string `json:"wanted"`
	// Observed is the state of its instances, the worst if they differ; empty if it has none.
	Observed string `json:"observed"`
	// Reason says which instance has that state and why, unless they all run.
	Reason string `json:"reason,omitempty"`
	// ByNode is Observed for each node, if it is on several.
	ByNode map[string]string `json:"by_node,omitempty"`
	// Running of its Instances are.
	Running   int      `json:"running"`
	Instances int      `json:"instances"`
	Nodes     []string `json:"nodes"`
	Revision  int      `json:"revision"`
	// Volumes says that it has data, Data that it also wants snapshots, and Snapshot is the time of the last.
	Volumes  bool       `json:"volumes,omitempty"`
	Data     bool       `json:"data,omitempty"`
	Snapshot *time.Time `json:"snapshot,omitempty"`
	// Offsite is set if it names a repository, or has a snapshot in one.
	Offsite *OffsiteCopy `json:"offsite,omitempty"`
	// Hostnames are its public ones.
	Hostnames []string `json:"hostnames,omitempty"`
	// Digest identifies the definition.
	Digest  string `json:"digest,omitempty"`
	Held    bool   `json:"held,omitempty"`
	Comment string `json:"comment,omitempty"`
	// Maintenance says that its routes serve a page in place of it.
	Maintenance bool `json:"maintenance,omitempty"`
}

// A ServiceStatus is what `mcp status SERVICE` shows.
type ServiceStatus struct {
	Service Service `json:"service"`
	// Placement says why it is where it is, and DataNode has its volumes.
	Placement string `json:"placement,omitempty"`
	DataNode  string `json:"data_node,omitempty"`
	// Copies are the nodes where a migration left old data.
	Copies []string `json:"copies,omitempty"`
	// Change is what is under way, and Failure why the last revision did not become ready.
	Change    string      `json:"change,omitempty"`
	Failure   string      `json:"failure,omitempty"`
	Instances []Instance  `json:"instances"`
	Routes    []NodeRoute `json:"routes"`
	Jobs      []Job       `json:"jobs,omitempty"`
	// Drift is how the nodes differ from what is wanted.
	Drift  []string `json:"drift"`
	Events []Event  `json:"events"`
}

// An Observation is one service as its node sees it.
type Observation struct {
	Head
	// Data says that the service has data.
	Data bool `json:"data,omitempty"`
	// Copy is what the node has of that. A service with a copy and no entry is reported as a tombstone of generation 0.
	Copy Copy `json:"copy,omitzero"`
	// Offsite is set once the node has tried to take a snapshot to a repository.
	Offsite *OffsiteReport `json:"offsite,omitempty"`
	// Ready says that it serves, or keeps traffic waiting for an instance that is on its way.
	Ready bool `json:"ready,omitempty"`
	// Settled says that the node has finished with the entry, well or badly.
	Settled   bool          `json:"settled,omitempty"`
	Instances []Instance    `json:"instances,omitempty"`
	Routes    []RouteStatus `json:"routes,omitempty"`
	// Jobs stay in the report of a tombstone, for the node that takes them over.
	Jobs []Job `json:"jobs,omitempty"`
	// KeptLogs says that the node has logs of instances that it has removed.
	KeptLogs bool `json:"kept_logs,omitempty"`
}

// A Notice is something unfinished or unexpected.
type Notice struct {
	// Kind is owed, held, waiting, outdated, data, snapshot, repository, maintenance or dashboard.
	Kind    string `json:"kind"`
	Node    string `json:"node"`
	Service string `json:"service,omitempty"`
	Message string `json:"message"`
}

// The kinds of notice.
const (
	NoticeOwed    = "owed"
	NoticeHeld    = "held"
	NoticeWaiting = "waiting"
	// NoticeOutdated is about a node that lacks a feature, and so is not given an entry.
	NoticeOutdated = "outdated"
	// NoticeData is about a service whose data is missing or out of reach.
	NoticeData = "data"
	// NoticeSnapshot is about snapshots whose files are missing, or that cannot be taken.
	NoticeSnapshot = "snapshot"
	// NoticeRepository is about a repository that is damaged, or that the master cannot use.
	NoticeRepository = "repository"
	// NoticeMaintenance is about a service whose routes serve a page in place of it.
	NoticeMaintenance = "maintenance"
	// NoticeDashboard is about a hostname at which the master cannot serve its dashboard.
	NoticeDashboard = "dashboard"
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
