package subjects

import (
	"net/netip"

	"github.com/metacircular/mcp/subjects/spec"
)

var (
	// Deploy places and starts a service. It goes on if the caller leaves.
	Deploy = Call[DeployRequest, Result]{Scope: ScopeAPI, Verb: "deploy"}
	// Undeploy removes all of a service but its volumes and history.
	Undeploy = Call[ServiceRequest, Result]{Scope: ScopeAPI, Verb: "undeploy"}

	// PlanDeploy says what a deploy would change, and changes nothing.
	PlanDeploy = Call[DeployRequest, Plan]{Scope: ScopeAPI, Verb: "plan"}

	// ImagePull fetches an image and resolves it to its content.
	ImagePull = Call[PullRequest, PullReply]{Scope: ScopeNode, Verb: "image.pull"}
	// ServiceDeploy stores an entry and replies once it is ready, or has failed.
	ServiceDeploy = Call[ServiceEntry, Applied]{Scope: ScopeNode, Verb: "service.deploy"}
	// ServiceUndeploy stores a tombstone and replies once the instances are gone.
	ServiceUndeploy = Call[ServiceEntry, Applied]{Scope: ScopeNode, Verb: "service.undeploy"}
)

// A DeployRequest carries a whole definition.
type DeployRequest struct {
	Definition *spec.Service `json:"definition"`
	// Component takes only that component from the definition.
	Component string `json:"component,omitempty"`
	// KeepImages reuses the recorded digest of each image whose name is unchanged.
	KeepImages bool `json:"keep_images,omitempty"`
	// Fresh starts a service whose data is missing on whatever its volumes hold.
	Fresh bool `json:"fresh,omitempty"`
	// Vars are the values that were set in place of the file's, for the history.
	Vars map[string]string `json:"vars,omitempty"`
	// Secrets are stored with the deploy, and go back to their old values if it is undone. Each must be the service's own.
	Secrets []SealedSecret `json:"secrets,omitempty"`
	// Confirmed lets a definition with avoid_edges onto an edge that is the only node for services.
	Confirmed bool `json:"confirmed,omitempty"`
	// CheckImages has a plan ask the registries whether the tags that the deploy would resolve have moved.
	CheckImages bool `json:"check_images,omitempty"`
	// Needs has a master that lacks one of them refuse the request.
	Needs Needs `json:"needs,omitzero"`
}

// A ServiceRequest names a service.
type ServiceRequest struct {
	Service string `json:"service"`
}

// A Plan is what a deploy would do. It goes by the names of images, unless the request has CheckImages.
type Plan struct {
	Service string `json:"service"`
	// Action is create, update, start or none; in `mcp sync` also stop or prune.
	Action string   `json:"action"`
	Nodes  []string `json:"nodes,omitempty"`
	// Diff leads from the deployed definition to the new one, in unified format.
	Diff string `json:"diff,omitempty"`
	// Claims are the hostnames and tcp ports that it takes, and Owners the other services that have some of them now.
	Claims []string          `json:"claims,omitempty"`
	Owners map[string]string `json:"owners,omitempty"`
	// Problem is why no node can take it at the moment.
	Problem string `json:"problem,omitempty"`
	// Images has what was found of each tag that CheckImages asked about. It is nil from a master that does not know that field.
	Images []ImageStatus `json:"images,omitzero"`
}

// The actions of a plan, beside ActionStart and ActionStop.
const (
	ActionCreate = "create"
	ActionUpdate = "update"
	ActionNone   = "none"
	ActionPrune  = "prune"
)

// A Result tells how a change went. It stands beside the error of one that failed.
type Result struct {
	Service  string   `json:"service,omitempty"`
	Revision int      `json:"revision,omitempty"`
	Nodes    []string `json:"nodes,omitempty"`
	Steps    []Step   `json:"steps,omitempty"`
	URLs     []string `json:"urls,omitempty"`
	// Published has the definition's ports, as one of its nodes has them.
	Published []PublishedPort `json:"published,omitempty"`
}

// A PublishedPort is where an element of a component's ports is reached.
type PublishedPort struct {
	Node      string `json:"node"`
	Component string `json:"component"`
	// Address has the first port, and Count says how many there are from it on.
	Address  netip.AddrPort `json:"address"`
	Count    int            `json:"count"`
	Protocol string         `json:"protocol"`
}

// A Step is one finished part of a change.
type Step struct {
	// Name is "place", "image", "deploy", "dns", "edge", "undeploy" or the like.
	Name string `json:"name"`
	// Status is ok, skipped, warning or FAILED.
	Status string `json:"status"`
	Detail string `json:"detail,omitempty"`
}

// The statuses of a step.
const (
	StepOK      = "ok"
	StepSkipped = "skipped"
	StepWarning = "warning"
	StepFailed  = "FAILED"
)

// A PullRequest names an image.
type PullRequest struct {
	Image string `json:"image"`
	// Pinned asks for this content, whatever the name means now.
	Pinned *Image `json:"pinned,omitempty"`
}

// A PullReply says what the name resolved to.
type PullReply struct {
	Image Image `json:"image"`
	// Confirmed says that the digest is the one that the registry has just given for the name.
	Confirmed bool `json:"confirmed,omitempty"`
	// Volumes are the paths that the image declares as such.
	Volumes []string `json:"volumes,omitempty"`
	// Warning says why a copy that the node already had was used.
	Warning string `json:"warning,omitempty"`
}

// Applied is a node's account of an entry. It stands beside the error of one that failed.
type Applied struct {
	// URLs reach the service on the node itself.
	URLs     []string `json:"urls,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Published has where its ports are reached.
	Published []PublishedPort `json:"published,omitempty"`
	// Kept says that a failed revision stays, because it may have changed its data.
	Kept bool `json:"kept,omitempty"`
	// OwesOnce says that one of its components with once has not succeeded.
	OwesOnce bool `json:"owes_once,omitempty"`
}

// Taken returns the refusal of a claim that has an owner, which is "" for a manual route.
func Taken(claim, owner string) error {
	if owner == "" {
		return Errorf(CodeRefused, "%s belongs to a manual route; see mcp route list, and remove that first", claim)
	}
	return Errorf(CodeRefused, "%s belongs to the service %s; undeploy that first, or choose another", claim, owner)
}
