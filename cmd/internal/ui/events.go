package ui

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

const (
	// A search goes back through the stream by searchStep events, until it has foundEnough or searchTime is over.
	searchStep, foundEnough = 2000, 200
	searchTime              = 3 * time.Second
)

// searchEvents sends the latest matches before a seq, oldest first, and where to go on from if there are older events.
func searchEvents(r *http.Request, c *client.Client, send func(any)) error {
	ctx := r.Context()
	filter := subjects.EventFilter{
		Text: r.FormValue("text"), Service: r.FormValue("service"), Node: r.FormValue("node"), Kinds: strings.Fields(r.FormValue("kind")),
	}
	end, _ := strconv.ParseUint(r.FormValue("until"), 10, 64) // with none, it starts at the latest
	if end == 0 {
		latest, err := client.Call(ctx, c, subjects.Events, subjects.EventsRequest{Last: 1})
		if err != nil {
			return err
		}
		end = latest.Next
	}
	found := []subjects.StoredEvent{} // the page wants a list even if it is empty
	for deadline := time.Now().Add(searchTime); end > 0 && len(found) < foundEnough && time.Now().Before(deadline); {
		after := end - min(end, searchStep)
		some, isOldest, err := eventsBetween(ctx, c, filter, after, end)
		if err != nil {
			return err
		}
		found, end = slices.Insert(found, 0, some...), after
		if isOldest {
			end = 0
		}
	}
	if extra := len(found) - foundEnough; extra > 0 {
		found, end = found[extra:], found[extra-1].Seq
	}
	send(map[string]any{"events": found, "until": end})
	return nil
}

// eventsBetween also reports whether the events before those have expired.
func eventsBetween(
	ctx context.Context, c *client.Client, filter subjects.EventFilter, after, end uint64,
) (found []subjects.StoredEvent, isOldest bool, err error) {
	for more := true; more && after < end; {
		page, err := client.Call(ctx, c, subjects.Events, subjects.EventsRequest{EventFilter: filter, After: after})
		if err != nil {
			return nil, false, err
		}
		for _, e := range page.Items {
			if e.Seq <= end && filter.Matches(e.Event) { // the first release does not select by text
				found = append(found, e)
			}
		}
		after, more, isOldest = page.Next, page.More, isOldest || page.Expired > 0
	}
	return found, isOldest, nil
}
