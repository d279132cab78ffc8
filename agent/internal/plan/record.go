package plan

import (
	"errors"
	"maps"
	"slices"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// keptImages is the number of entries whose images stay.
const keptImages = 5

// ErrSuperseded is the answer about an entry that a newer one has replaced.
var ErrSuperseded = subjects.Errorf(subjects.CodeStale, "a newer change to the service took over")

// A Record is a service's file: its latest entry, and how that went.
type Record struct {
	Entry subjects.ServiceEntry `json:"entry"`
	// Previous ran before the entry, and does until the entry has succeeded.
	Previous *subjects.Workload `json:"previous,omitempty"`
	Outcome  Outcome            `json:"outcome,omitempty"`
	Failure  string             `json:"failure,omitempty"`
	Warnings []string           `json:"warnings,omitempty"`
	// Recent has the images of its last few entries, which stay for a rollback.
	Recent [][]string `json:"recent,omitempty"`
	// Granted is what the master last had run here, while the entry is a direct one.
	Granted *subjects.Workload `json:"granted,omitempty"`
	// Adopted has the marks of containers that were started by hand, by id.
	Adopted map[string]runtime.Marks `json:"adopted,omitempty"`
	// Marked says that the service came to the node after the first release, so any data that it has here has a mark.
	Marked bool `json:"marked,omitempty"`
	// Sealed says that the entry came while the data was not committed. Its routes lead nowhere.
	Sealed bool `json:"sealed,omitempty"`
	// Local goes with the entry's workload, and PreviousLocal with Previous.
	Local         Local `json:"local,omitzero"`
	PreviousLocal Local `json:"previous_local,omitzero"`
	// Jobs has each job's last run and its next, by component.
	Jobs map[string]Job `json:"jobs,omitempty"`
	// OnceRuns are the runs of components with once that have ended, the latest first.
	OnceRuns []Job `json:"once_runs,omitempty"`
	// OwesOnce says that the entry failed before a component with once had succeeded.
	OwesOnce bool `json:"owes_once,omitempty"`
}

// An Outcome is how an entry went.
type Outcome string

// The outcomes.
const (
	Pending  Outcome = ""
	Applied  Outcome = "applied"
	Reverted Outcome = "reverted" // it failed, and Previous runs
	Kept     Outcome = "kept"     // it failed, and is tried further
)

// Accept returns the record to store for an entry that has passed CheckEntry, or an error with CodeStale.
// For the entry that it has already, it returns itself.
func (r Record) Accept(e subjects.ServiceEntry) (Record, error) {
	switch old := r.Entry.Stamp; {
	case old.Direct && !e.Direct && !e.Follows(old):
		return r, subjects.Errorf(subjects.CodeStale,
			"%s has just been changed on its node with --direct; see mcp status, and try again", e.Service)
	case e.Generation == 0 || !e.Follows(old):
		return r, subjects.Errorf(subjects.CodeStale,
			"generation %d of %s is stale: the node has generation %d", e.Generation, e.Service, old.Generation)
	case e.Stamp == old:
		return r, nil
	}
	next := Record{Entry: e, Previous: r.Serving(), Recent: r.recentWith(e), Adopted: adoptedBy(e)}
	next.Marked = r.Marked || r.Entry.Generation == 0
	next.PreviousLocal, next.Jobs, next.OnceRuns = r.servingLocal(), r.jobsAfter(e), r.OnceRuns
	if !e.Tombstone {
		next.Local = next.PreviousLocal.next(next.Previous, &e.Workload)
	}
	if e.Tombstone && r.Entry.Tombstone { // it only brings news of the data
		next.Outcome = r.Outcome
	}
	if e.Direct { // only the master says which data counts
		next.Granted, next.Entry.Data = r.LastGranted(), r.Entry.Data
	}
	maps.Copy(next.Adopted, r.Adopted) // a container stays what it was adopted as
	return next, nil
}

func (r Record) recentWith(e subjects.ServiceEntry) [][]string {
	if e.Definition == nil {
		return r.Recent
	}
	var pins []string
	for _, c := range e.Definition.Components {
		pins = append(pins, e.Images[c.Name].ID)
	}
	recent := slices.DeleteFunc(slices.Clone(r.Recent), func(old []string) bool { return slices.Equal(old, pins) })
	recent = append(recent, pins)
	return recent[max(len(recent)-keptImages, 0):]
}

func adoptedBy(e subjects.ServiceEntry) map[string]runtime.Marks {
	adopted := map[string]runtime.Marks{}
	if len(e.Adopted) == 0 {
		return adopted
	}
	for _, c := range Components(&e.Workload) {
		if id := e.Adopted[c.Name]; id != "" {
			adopted[id] = runtime.Marks{Service: e.Service, Component: c.Name, Hash: c.Hash}
		}
	}
	return adopted
}

// CheckEntry refuses an entry that is malformed.
func CheckEntry(e subjects.ServiceEntry) error {
	if err := spec.CheckName(e.Service); err != nil {
		return err
	}
	if e.Tombstone {
		return nil
	}
	if e.Definition == nil || e.Definition.Name != e.Service {
		return errors.New("the entry has no definition of " + e.Service)
	}
	if err := spec.CheckHostname(e.Zone); err != nil {
		return err
	}
	return e.Definition.Clone().Check()
}

// Serving returns the workload that routes lead to, or nil.
func (r Record) Serving() *subjects.Workload {
	switch {
	case r.Entry.Tombstone || r.Entry.Generation == 0:
		return nil
	case r.Outcome == Applied || r.Outcome == Kept:
		return new(r.Entry.Workload)
	}
	return r.Previous
}

func (r Record) servingLocal() Local {
	switch {
	case r.Serving() == nil:
		return Local{}
	case r.Outcome == Applied || r.Outcome == Kept:
		return r.Local
	}
	return r.PreviousLocal
}

// Components returns those that routes lead to.
func (r Record) Components() []*Component { return r.servingLocal().components(r.Serving()) }

// LatestComponents returns those of an entry that is being rolled out, or else those that routes lead to.
func (r Record) LatestComponents() []*Component {
	if r.Outcome == Pending && !r.Entry.Tombstone {
		return r.Local.components(&r.Entry.Workload)
	}
	return r.Components()
}

// kept returns the record of a failed entry that stays.
func (r Record) kept() Record {
	r.Outcome, r.Previous, r.PreviousLocal = Kept, nil, Local{}
	return r
}

// LastGranted returns what the master last had run here, or nil.
func (r Record) LastGranted() *subjects.Workload {
	if r.Entry.Direct {
		return r.Granted
	}
	return r.Serving()
}

// MayHaveUnmarkedData reports whether the first release may have left data of the service on the node.
func (r Record) MayHaveUnmarkedData() bool {
	hasData := func(w *subjects.Workload) bool { return w != nil && w.Definition != nil && w.HasData() }
	return !r.Marked && (r.Entry.Tombstone || hasData(&r.Entry.Workload) || hasData(r.Previous))
}

// IsStopped reports whether nothing of the service runs, or will without a new entry.
func (r Record) IsStopped() bool {
	return r.Entry.Generation == 0 || r.Entry.Tombstone && r.Outcome != Pending
}

// KeepsSchedule reports whether what is served is in a state for the node to take snapshots of by itself.
func (r Record) KeepsSchedule() bool {
	w, use := r.Serving(), r.Entry.Data
	isOnTrial := r.Sealed || use != nil && use.Trial
	return w != nil && w.HasData() && w.Wanted() != subjects.WantedStopped && r.Outcome != Pending && !isOnTrial
}

// IsCore reports whether what is served is of the core tier.
func (r Record) IsCore() bool {
	w := r.Serving()
	return w != nil && w.Definition.Tier == spec.TierCore
}

// CertificateNames returns the internal names that are served, or may be without the master.
func (r Record) CertificateNames() []string { return r.namesBy(subjects.Workload.CertificateNames) }

// LANCertificateNames returns the public ones.
func (r Record) LANCertificateNames() []string {
	return r.namesBy(subjects.Workload.LANCertificateNames)
}

func (r Record) namesBy(of func(subjects.Workload) []string) []string {
	var names []string
	for _, w := range []*subjects.Workload{r.Previous, r.Granted} {
		if w != nil {
			names = append(names, of(*w)...)
		}
	}
	if !r.Entry.Tombstone && r.Outcome != Reverted {
		names = append(names, of(r.Entry.Workload)...)
	}
	return names
}
