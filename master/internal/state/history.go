package state

import (
	"context"
	"strconv"
)

// keptRevisions is how many revisions of a service stay in the store.
const keptRevisions = 50

func revisionKey(service string, n int) string { return service + "." + strconv.Itoa(n) }

// Archive adds a target to its service's history, if it is a new revision.
func (s *State) Archive(ctx context.Context, t *Target, failure string) error {
	if t.Revision == 0 {
		return nil
	}
	if err := s.revisions.Add(ctx, revisionKey(t.Definition.Name, t.Revision), Revision{Target: *t, Failure: failure}); err != nil || t.Revision <= keptRevisions {
		return err
	}
	return s.revisions.Delete(revisionKey(t.Definition.Name, t.Revision-keptRevisions))
}

// Revision returns one revision of a service, if it is kept.
func (s *State) Revision(ctx context.Context, service string, n int) (Revision, bool, error) {
	return s.revisions.Get(ctx, revisionKey(service, n))
}

// History returns the revisions that are kept of a service, oldest first.
func (s *State) History(ctx context.Context, record Service) ([]Revision, error) {
	var history []Revision
	for n := max(record.LastRevision-keptRevisions, 0) + 1; n <= record.LastRevision; n++ {
		if r, ok, err := s.Revision(ctx, record.Name, n); err != nil {
			return nil, err
		} else if ok {
			history = append(history, r)
		}
	}
	return history, nil
}

// Erase deletes a service's history and then its record.
func (s *State) Erase(service string, history []Revision) error {
	for _, r := range history {
		if err := s.revisions.Delete(revisionKey(service, r.Revision)); err != nil {
			return err
		}
	}
	return s.Services.Delete(service)
}
