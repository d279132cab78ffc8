package subjects

import "time"

var (
	// AgentList lists each node's program.
	AgentList = Call[PageRequest, Page[Agent]]{Scope: ScopeAPI, Verb: "agent.list", ReadOnly: true}
	// AgentGet is one row of that.
	AgentGet = Call[NodeRequest, Agent]{Scope: ScopeAPI, Verb: "agent.get", ReadOnly: true}
	// AgentUpgrade opens a stream to a node, which takes a program and then tries it. agent.get tells how that goes.
	AgentUpgrade = Call[UpgradeRequest, Opened]{Scope: ScopeAPI, Verb: "agent.upgrade"}

	// NodeProgram reports the agent's program.
	NodeProgram = Call[Empty, Program]{Scope: ScopeNode, Verb: "agent.status"}
	// NodeUpgrade is a node's part of agent.upgrade.
	NodeUpgrade = Call[UpgradeRequest, Empty]{Scope: ScopeNode, Verb: "agent.upgrade"}
)

// MaxProgram is the size in bytes of the largest program that an agent takes.
const MaxProgram = 512 << 20

// An UpgradeRequest names a node, and the program that follows.
type UpgradeRequest struct {
	StreamRequest
	// Digest is its SHA-256, in hex.
	Digest string `json:"digest"`
}

// A Program is what an agent runs as.
type Program struct {
	Version string    `json:"version"`
	Digest  string    `json:"digest,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Upgrading says that a program is being tried, and Failure why the last one was given up.
	Upgrading bool   `json:"upgrading,omitempty"`
	Failure   string `json:"failure,omitempty"`
}

// An Agent is a row of `mcp agent status`.
type Agent struct {
	Node string `json:"node"`
	Arch string `json:"arch"`
	Program
	// Problem is why it could not be asked. Its version is then the last that it registered.
	Problem string `json:"problem,omitempty"`
}
