package updates

import (
	"fmt"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// keptAnnounced bounds what a record remembers having announced.
const keptAnnounced = 200

// news returns the events for what a check has found that no earlier one has, and what has then been announced.
func news(before state.ImageCheck, rows []subjects.ImageStatus) (events []subjects.Event, announced []string) {
	announced = slices.Clone(before.Announced)
	announce := func(row subjects.ImageStatus, key, value, message string) {
		finding := row.Image + " " + value
		if slices.Contains(announced, finding) {
			return
		}
		announced = append(announced, finding)
		events = append(events, subjects.Event{
			Kind: subjects.EventImageOutdated, Service: row.Service, Message: message, Data: map[string]string{"image": row.Image, key: value},
		})
	}
	var failing []string
	for _, row := range before.Rows {
		if row.Problem != "" {
			failing = append(failing, row.Image)
		}
	}
	for _, row := range rows {
		if row.Moved != "" {
			announce(row, "digest", row.Moved, fmt.Sprintf("%s runs %s, which has moved from %s to %.19s", row.Service, row.Image, row.Running, row.Moved))
		}
		for _, tag := range row.Newer {
			announce(row, "tag", tag, fmt.Sprintf("%s runs %s, of which there is a version %s", row.Service, row.Image, tag))
		}
		if row.Problem != "" && !slices.Contains(failing, row.Image) {
			failing = append(failing, row.Image)
			events = append(events, subjects.Event{
				Kind: subjects.EventImageUnchecked, Severity: subjects.SeverityWarning, Service: row.Service,
				Message: fmt.Sprintf("could not check %s for %s: %s", row.Image, row.Service, row.Problem), Data: map[string]string{"image": row.Image},
			})
		}
	}
	return events, announced[max(len(announced)-keptAnnounced, 0):]
}
