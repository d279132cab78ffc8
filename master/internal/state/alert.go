package state

import "github.com/metacircular/mcp/subjects"

// An Alert is a record of the bucket alerts.
type Alert struct {
	subjects.Alert
	// Untold is its last event, until the stream has that.
	Untold *subjects.Event `json:"untold,omitempty"`
}
