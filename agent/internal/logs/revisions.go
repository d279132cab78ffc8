package logs

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/runtime"
)

const (
	periodsFile = "revisions.json"
	// keptPeriods matter only to an instance that is still there: a kept file has the revision of each line.
	keptPeriods = 100
)

// A period lasts from the moment that the node began to run a revision until the next period.
type period struct {
	From     time.Time `json:"from"`
	Revision int       `json:"revision"`
	// Hashes stand for the revision's instances. One that a deploy leaves running is in several periods.
	Hashes []string `json:"hashes"`
}

// periods are in order of time.
type periods []period

// NoteRevision says that the node runs a revision from now on, or has gone back to it.
func (s *Service) NoteRevision(revision int, hashes []string, now time.Time) error {
	known := s.knownPeriods()
	if n := len(known); n > 0 && known[n-1].Revision == revision && slices.Equal(known[n-1].Hashes, hashes) {
		return nil
	}
	next := slices.Concat(known[max(len(known)-keptPeriods+1, 0):], periods{{now.UTC(), revision, hashes}})
	s.periodsMu.Lock()
	s.periods = next
	s.periodsMu.Unlock()
	return disk.WriteJSON(filepath.Join(s.Dir, periodsFile), next)
}

func (s *Service) knownPeriods() periods {
	s.periodsMu.Lock()
	defer s.periodsMu.Unlock()
	if s.periods == nil {
		if err := disk.ReadJSON(filepath.Join(s.Dir, periodsFile), &s.periods); err != nil || s.periods == nil {
			s.periods = periods{}
		}
	}
	return s.periods
}

// revisionOf returns the revision for which an instance printed a line at a time, or 0 if that is not known.
func (all periods) revisionOf(inst runtime.Instance, printed time.Time) int {
	earliest := 0
	for _, p := range slices.Backward(all) {
		if !slices.Contains(p.Hashes, inst.Hash) {
			continue
		}
		if !p.beginsAfter(printed) {
			return p.Revision
		}
		earliest = p.Revision
	}
	if earliest != 0 {
		return earliest
	}
	for _, p := range slices.Backward(all) { // a job's run has no hash
		if !p.From.After(inst.Started) {
			return p.Revision
		}
	}
	return 0
}

// beginsAfter allows for podman 4, which gives only whole seconds.
func (p period) beginsAfter(printed time.Time) bool {
	if printed.Nanosecond() == 0 {
		return p.From.Truncate(time.Second).After(printed)
	}
	return p.From.After(printed)
}
