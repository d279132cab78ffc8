package subjects

import (
	"net/netip"
	"time"
)

var (
	// NodeAdd records a node and returns its one-time join token.
	NodeAdd = Call[NodeAddRequest, NodeAddReply]{Scope: ScopeAPI, Verb: "node.add"}
	// NodeList lists the nodes.
	NodeList = Call[PageRequest, Page[Node]]{Scope: ScopeAPI, Verb: "node.list", ReadOnly: true}
	// NodeRemove cuts a node off.
	NodeRemove = Call[NodeRemoveRequest, Result]{Scope: ScopeAPI, Verb: "node.remove"}

	// Join trades a token for a node's credentials, once.
	Join = Call[JoinRequest, JoinReply]{Scope: ScopeJoin, Verb: "redeem"}
	// Register is an agent's first word on every connect. The master then syncs it.
	Register = Call[Registration, Empty]{Scope: ScopeRPC, Verb: "register"}

	// HealthCheck asks an agent for a heartbeat now.
	HealthCheck = Call[Empty, Heartbeat]{Scope: ScopeNode, Verb: "health.check"}
)

// The roles of a node.
const (
	RoleMaster = "master" // a worker that also hosts core services
	RoleWorker = "worker"
	RoleEdge   = "edge" // routes only
)

// The statuses of a node.
const (
	NodeHealthy   = "healthy"
	NodeDegraded  = "degraded"
	NodeUnhealthy = "unhealthy"
	NodeUnknown   = "unknown"
)

// A NodeAddRequest fixes a node's name and role.
type NodeAddRequest struct {
	Name string `json:"name"`
	// Role defaults to that of the master's [[nodes]], else to "worker".
	Role string `json:"role,omitempty"`
	Edge bool   `json:"edge,omitempty"`
	// TTLSeconds is how long the token works; the default is an hour.
	TTLSeconds int `json:"ttl_seconds,omitempty"`
}

// A NodeAddReply holds a secret, and so travels only to the caller's inbox.
type NodeAddReply struct {
	Token   string    `json:"token"`
	Role    string    `json:"role"`
	Expires time.Time `json:"expires"`
}

// A NodeRemoveRequest names the node to remove.
type NodeRemoveRequest struct {
	Name string `json:"name"`
	// Force removes a node that has services. Those that cannot move are undeployed.
	Force bool `json:"force,omitempty"`
}

// A Node is a row of `mcp node list`.
type Node struct {
	Name string `json:"name"`
	Role string `json:"role"`
	Edge bool   `json:"edge"`
	// Address is the one of its Addresses that edges are using, or else the first.
	Address   string   `json:"address"`
	Addresses []string `json:"addresses,omitempty"`
	// Via is the master's address that the agent is using.
	Via     string `json:"via,omitempty"`
	Arch    string `json:"arch"`
	Version string `json:"version,omitempty"`
	Runtime string `json:"runtime,omitempty"`
	// Status is healthy, degraded, unhealthy or unknown.
	Status   string `json:"status"`
	Cordoned bool   `json:"cordoned,omitempty"`
	// Reason explains a status other than healthy.
	Reason string `json:"reason,omitempty"`
	// Warnings say what is wrong with a node that can still run services.
	Warnings []string `json:"warnings,omitempty"`
	// Containers counts running instances, processes included.
	Containers    int        `json:"containers"`
	Services      int        `json:"services"`
	LastHeartbeat *time.Time `json:"last_heartbeat"`
	Usage         Usage      `json:"usage,omitzero"`
	// AgentStarted is by the master's clock. The node's traffic is counted from then on.
	AgentStarted time.Time `json:"agent_started,omitzero"`
	// ClockOffset is how many seconds its clock is ahead of the master's.
	ClockOffset float64 `json:"clock_offset,omitempty"`
}

// A JoinRequest carries public keys only.
type JoinRequest struct {
	// UserKey is the NATS key that the node will sign in with.
	UserKey string `json:"user_key"`
	// CSR asks for the node's identity certificate, in PEM.
	CSR string `json:"csr"`
	// Proof is UserKey, signed by the token.
	Proof []byte `json:"proof"`
}

// A JoinReply is of no use without the node's private keys.
type JoinReply struct {
	Role        string `json:"role"`
	Edge        bool   `json:"edge,omitempty"`
	JWT         string `json:"jwt"`
	Certificate string `json:"certificate"`
	CA          string `json:"ca"`
}

// A Registration is what a node says of itself. Its name is in the subject, and
// its role is the master's to decide.
type Registration struct {
	Addresses []string `json:"addresses,omitempty"`
	Arch      string   `json:"arch"`
	Version   string   `json:"version"`
	// Features are those that its agent has. The first release states none.
	Features []string `json:"features,omitempty"`
	// Engine is "podman" or "docker", or empty if the node runs no containers.
	Engine string `json:"engine,omitempty"`
	// Exec says that the node allows plain processes.
	Exec bool `json:"exec,omitempty"`
	// Via is the master's address that the agent is using.
	Via string `json:"via,omitempty"`
	// Fleet is the version of the Fleet that it has.
	Fleet string `json:"fleet,omitempty"`
	// PublicIPs are those that an edge states, for checking DNS.
	PublicIPs []netip.Addr `json:"public_ips,omitempty"`
	// Tunnel has the addresses at which an edge takes tunnels. TunnelPort is their port, if they are only its own guess.
	Tunnel     []string `json:"tunnel,omitempty"`
	TunnelPort int      `json:"tunnel_port,omitempty"`
}

// HeartbeatInterval is how often an agent publishes a Heartbeat.
const HeartbeatInterval = 2 * time.Second

// HeartbeatSubject returns the subject of a node's heartbeats.
func HeartbeatSubject(node string) string { return "mcp.heartbeat." + node }

// A Heartbeat says that an agent is alive. It is not stored.
type Heartbeat struct {
	Usage
	// Time is by the node's clock.
	Time time.Time `json:"time,omitzero"`
	// Started is when the agent did, by that clock.
	Started time.Time `json:"started,omitzero"`
	// FailingCerts names a few of the certificates that it cannot get or renew.
	FailingCerts []string `json:"failing_certs,omitempty"`
	// Containers counts running instances, processes included.
	Containers int `json:"containers"`
	// Generation is the highest that the node has stored.
	Generation uint64 `json:"generation"`
	// Observed changes whenever the answer to service.list does.
	Observed string `json:"observed"`
	// Names is the version of its copy of the zone.
	Names string `json:"names,omitempty"`
	// Fallbacks has the address in use for each node that it does not reach at the first.
	Fallbacks map[string]string `json:"fallbacks,omitempty"`
	// NoRestic says that the node lacks the program that off-site snapshots need.
	NoRestic bool `json:"no_restic,omitempty"`
	// Stopping marks the last of an agent that was asked to stop.
	Stopping bool `json:"stopping,omitempty"`
	// Problem is why the node is degraded.
	Problem string `json:"problem,omitempty"`
	// Warnings say what is wrong with a node that can still run services.
	Warnings []string `json:"warnings,omitempty"`
}

// Usage is a machine's load. Sizes are in bytes; the disk holds the agent's directory.
type Usage struct {
	Load            float64 `json:"load"`
	CPUs            int     `json:"cpus"`
	MemoryTotal     uint64  `json:"memory_total"`
	MemoryAvailable uint64  `json:"memory_available"`
	DiskTotal       uint64  `json:"disk_total"`
	DiskFree        uint64  `json:"disk_free"`
	// DiskStuck says that the disk has not answered for a while, so that the other figures are old.
	DiskStuck bool `json:"disk_stuck,omitempty"`
}
