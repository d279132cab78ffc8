package state

import (
	"context"
	"strconv"
)

// keptRevisions is how many revisions of a service stay in the store.
const keptRevisions = 50

func revisionKey(service string, n int) string { return service + "." + strconv.Itoa(n) }

// archive adds a revision to its service's history, if it is a new one.
func (s *State) archive(ctx context.Context, r Revision) error {
	if r.Revision == 0 {
		return nil
	}
	if err := s.revisions.Add(ctx, revisionKey(r.Definition.Name, r.Revision), r); err != nil {
		return err
	}
	if r.Revision <= keptRevisions {
		return nil
	}
	return s.revisions.Delete(revisionKey(r.Definition.Name, r.Revision-keptRevisions))
}

// Revision returns one revision of a service, if it is kept.
func (s *State) Revision(ctx context.Context, service string, n int) (Revision, bool, error) {
	return s.revisions.Get(ctx, revisionKey(service, n))
}

// History returns the revisions that are kept of a service, oldest first.
func (s *State) History(ctx context.Context, record Service) ([]Revision, error) {
	var history []Revision
	for n := max(record.LastRevision-keptRevisions, 0) + 1; n <= record.LastRevision; n++ {
		r, ok, err := s.Revision(ctx, record.Name, n)
		if err != nil {
			return nil, err
		}
		if ok {
			history = append(history, r)
		}
	}
	return history, nil
}

// Erase deletes a service's history and files, and then its record.
func (s *State) Erase(service string, history []Revision) error {
	for _, r := range history {
		if err := s.revisions.Delete(revisionKey(service, r.Revision)); err != nil {
			return err
		}
	}
	if err := s.eraseBundles(service); err != nil {
		return err
	}
	if err := s.ImageChecks.Delete(ImageCheckKey(service)); err != nil {
		return err
	}
	return s.Services.Delete(service)
}
