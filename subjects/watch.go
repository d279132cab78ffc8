package subjects

import (
	"slices"
	"strings"
	"time"
)

var (
	// Events returns stored events, oldest first.
	Events = Call[EventsRequest, EventsPage]{Scope: ScopeAPI, Verb: "events", ReadOnly: true}
	// DurableOpen returns the caller's durable of a name, and makes it if there is none.
	DurableOpen = Call[DurableRequest, Durable]{Scope: ScopeAPI, Verb: "durable.open", ReadOnly: true}
	// DurableAck moves a durable on.
	DurableAck = Call[Ack, Empty]{Scope: ScopeAPI, Verb: "durable.ack", ReadOnly: true}
	// DurableList lists the caller's durables.
	DurableList = Call[PageRequest, Page[Durable]]{Scope: ScopeAPI, Verb: "durable.list", ReadOnly: true}
	// DurableRemove forgets one.
	DurableRemove = Call[DurableRequest, Empty]{Scope: ScopeAPI, Verb: "durable.remove", ReadOnly: true}

	// AlertList lists the alerts that are firing.
	AlertList = Call[PageRequest, Page[Alert]]{Scope: ScopeAPI, Verb: "alert.list", ReadOnly: true}
	// AlertTest posts a sample to each webhook, with a step for each.
	AlertTest = Call[Empty, Result]{Scope: ScopeAPI, Verb: "alert.test"}

	// EventLast returns the node's last event that is stored, so that it never sends one twice.
	EventLast = Call[Empty, StoredEvent]{Scope: ScopeRPC, Verb: "event.last"}
)

// A StoredEvent is an event with its place in the stream, and a line of `mcp events --json`.
type StoredEvent struct {
	Seq uint64 `json:"seq"`
	Event
}

// An EventFilter selects events. A field that is empty allows all.
type EventFilter struct {
	// Since is by the events' own times.
	Since   time.Time `json:"since,omitzero"`
	Source  string    `json:"source,omitempty"`
	Service string    `json:"service,omitempty"`
	Node    string    `json:"node,omitempty"`
	// Kinds are whole, or a first word such as "node".
	Kinds []string `json:"kinds,omitempty"`
	// Severity is the least.
	Severity Severity `json:"severity,omitempty"`
	// Text has words that must each be somewhere in an event, in any case. The first release ignores it.
	Text string `json:"text,omitempty"`
}

// Matches reports whether the filter selects an event.
func (f EventFilter) Matches(e Event) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	noun, _, _ := strings.Cut(e.Kind, ".")
	order := []Severity{SeverityWarning, SeverityError}
	return is(f.Source, e.Source) && is(f.Service, e.Service) && is(f.Node, e.Node) && !e.Time.Before(f.Since) &&
		(len(f.Kinds) == 0 || slices.Contains(f.Kinds, e.Kind) || slices.Contains(f.Kinds, noun)) &&
		slices.Index(order, e.Severity) >= slices.Index(order, f.Severity) && e.hasWords(f.Text)
}

func (e Event) hasWords(words string) bool {
	if words == "" {
		return true
	}
	text := strings.ToLower(strings.Join([]string{e.Kind, string(e.Severity), e.Message, e.Service, e.Node, e.Actor}, " "))
	for word := range strings.FieldsSeq(strings.ToLower(words)) {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

// An EventsRequest asks for the events that follow one.
type EventsRequest struct {
	EventFilter
	// After is the Next of the page before, or a seq.
	After uint64 `json:"after,omitempty"`
	// Last, if it is set, stands for After: only that many of the newest are looked at.
	Last uint64 `json:"last,omitempty"`
	// Wait has the master wait up to a minute for one, if there is none yet.
	Wait bool `json:"wait,omitempty"`
}

// An EventsPage may have no items and yet More.
type EventsPage struct {
	Items []StoredEvent `json:"items"`
	Next  uint64        `json:"next"`
	More  bool          `json:"more,omitempty"`
	// Expired counts those after After that the stream no longer has.
	Expired uint64 `json:"expired,omitempty"`
}

// A DurableRequest names a durable.
type DurableRequest struct {
	Name string `json:"name"`
}

// A Durable is a reader's place in the events, and a row of `mcp events durable list`.
type Durable struct {
	Name string `json:"name"`
	User string `json:"user"`
	// Seq is the last that it has dealt with.
	Seq     uint64    `json:"seq"`
	Updated time.Time `json:"updated"`
}

// An Ack is stale unless the durable is at From, or already at To.
type Ack struct {
	Name string `json:"name"`
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
	// Failure says that the reader has given up on the event at To, and why.
	Failure string `json:"failure,omitempty"`
}
