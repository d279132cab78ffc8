package state

import (
	"time"

	"github.com/metacircular/mcp/subjects"
)

// An ImageCheck is a record of the bucket images, by "check.<service>".
type ImageCheck struct {
	Service string `json:"service"`
	// Time is that of the last check, and Updated that of the last look by the service's own schedule.
	Time    time.Time              `json:"time,omitzero"`
	Updated time.Time              `json:"updated,omitzero"`
	Rows    []subjects.ImageStatus `json:"rows,omitempty"`
	// Announced has the latest findings for which there has been an event.
	Announced []string `json:"announced,omitempty"`
}

// ImageCheckKey returns the key of a service's.
func ImageCheckKey(service string) string { return "check." + service }
