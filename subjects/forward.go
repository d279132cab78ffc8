package subjects

var (
	// Forward opens a stream that is one TCP connection to a port of an instance.
	Forward = Call[ForwardRequest, Opened]{Scope: ScopeAPI, Verb: "forward"}
	// ServiceForward is a node's part of forward.
	ServiceForward = Call[ForwardRequest, Empty]{Scope: ScopeNode, Verb: "service.forward"}
)

// A ForwardRequest names a port as the instance itself has it.
type ForwardRequest struct {
	StreamRequest
	Port int `json:"port"`
	// Try only finds out whether the port takes a connection. Its stream ends at once.
	Try bool `json:"try,omitempty"`
}
