package state

import (
	"slices"
	"time"

	"github.com/metacircular/mcp/subjects"
)

// A Repository is a record of the bucket repositories, by name. The nodes' way into it is a secret of its own.
type Repository struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	ID   string `json:"id"`
	// Sealed has what only masters may know: the operator's password, and that of their backups.
	Sealed []byte `json:"sealed"`
	// MasterBackup is when the master's last backup was taken.
	MasterBackup time.Time `json:"master_backup,omitzero"`
	// Damage is what the last check found. Verified is when the last one that passed began.
	Damage   string    `json:"damage,omitempty"`
	Verified time.Time `json:"verified,omitzero"`
	// Covered are the services that had a snapshot at that one.
	Covered []string `json:"covered,omitempty"`
	// Unpruned says that snapshots have been forgotten since Pruned.
	Pruned   time.Time `json:"pruned,omitzero"`
	Unpruned bool      `json:"unpruned,omitempty"`
}

// OffsiteKey returns the key under which the bucket repositories has a snapshot, as the repository last listed it.
func OffsiteKey(s subjects.Snapshot) string { return s.Repository + "." + s.Service + "." + s.ID }

// SnapshotsOf returns a service's snapshots, on the master and in repositories, oldest first.
func (s *State) SnapshotsOf(service string) []subjects.Snapshot {
	all := slices.Concat(s.snapshotsOf.Get(service), s.offsiteOf.Get(service))
	slices.SortStableFunc(all, func(a, b subjects.Snapshot) int { return a.Time.Compare(b.Time) })
	record, _ := s.Services.Get(service)
	markForked(all, record.Data)
	return all
}

// markForked marks those that a node took by itself after a later epoch had begun elsewhere.
func markForked(all []subjects.Snapshot, current subjects.Data) {
	epochs := []int64{current.Epoch}
	for _, s := range all {
		epochs = append(epochs, s.Data.Epoch)
	}
	slices.Sort(epochs)
	for i, s := range all {
		next, _ := slices.BinarySearch(epochs, s.Data.Epoch+1)
		all[i].Forked = s.Repository != "" && next < len(epochs) && epochs[next] < s.Time.UnixMilli()
	}
}

// LastSnapshot returns the time of a service's last snapshot in the place that its definition names, or zero.
func (s *State) LastSnapshot(t *Target) (last time.Time) {
	for _, snapshot := range s.SnapshotsOf(t.Definition.Name) {
		if snapshot.Repository == t.Definition.Snapshot.Repository && !snapshot.Forked {
			last = snapshot.Time
		}
	}
	return last
}

// OffsiteCopy returns how a service's data stands in a repository, or nil if it has nothing to do with one.
func (s *State) OffsiteCopy(record Service) *subjects.OffsiteCopy {
	var found subjects.OffsiteCopy
	if record.Current != nil {
		found.Repository = record.Current.Definition.Snapshot.Repository
	}
	named := found.Repository
	for _, snapshot := range s.SnapshotsOf(record.Name) {
		isElsewhere := snapshot.Repository == "" || named != "" && snapshot.Repository != named
		if isElsewhere || snapshot.Forked || snapshot.Data.ID != record.Data.ID {
			continue
		}
		found.Repository, found.Time = snapshot.Repository, &snapshot.Time
	}
	if r, _ := s.Repositories.Get(found.Repository); found.Time != nil && !r.Verified.IsZero() && slices.Contains(r.Covered, record.Name) {
		found.Verified = &r.Verified
	}
	if found.Repository == "" {
		return nil
	}
	return &found
}

// Changes returns a number that grows with each change that a backup should have soon.
func (s *State) Changes() uint64 {
	return s.Nodes.Changes() + s.Revoked.Changes() + s.Users.Changes() + s.Services.Changes() + s.EdgeRoutes.Changes() +
		s.Accounts.Changes() + s.Supplied.Changes() + s.Secrets.Changes() + s.Tags.Changes() + s.DNSRecords.Changes()
}
