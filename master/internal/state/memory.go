package state

import (
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/subjects"
)

// InMemory returns a state that is stored nowhere, for tests and the simulation. It has
// what planning needs, and takes no events. Its ids come from newID.
func InMemory(newID func() string) *State {
	s := &State{
		Nodes: kv.NewTable[Node](), Users: kv.NewTable[User](), Services: kv.NewTable[Service](),
		Placements: kv.NewTable[Placement](), EdgeRoutes: kv.NewTable[EdgeRoute](), Secrets: kv.NewTable[Secret](),
		Images: kv.NewTable[subjects.PushedImage](), Tags: kv.NewTable[Tag](), Snapshots: kv.NewTable[subjects.Snapshot](),
		Repositories: kv.NewTable[Repository](), Offsite: kv.NewTable[subjects.Snapshot](), ImageChecks: kv.NewTable[ImageCheck](),
		revisions: kv.NewArchive[Revision](), counters: kv.NewTable[uint64](), NewID: newID,
		bundles: kv.NewTable[storedBundle](), bundleParts: kv.NewArchive[[]byte](),
	}
	s.index()
	return s
}

// Reopen returns what a new master would read of a state in memory. What it writes does not show in the old one.
func (s *State) Reopen() *State {
	again := &State{
		Nodes: s.Nodes.Clone(), Users: s.Users.Clone(), Services: s.Services.Clone(),
		Placements: s.Placements.Clone(), EdgeRoutes: s.EdgeRoutes.Clone(), Secrets: s.Secrets.Clone(),
		Images: s.Images.Clone(), Tags: s.Tags.Clone(), Snapshots: s.Snapshots.Clone(),
		Repositories: s.Repositories.Clone(), Offsite: s.Offsite.Clone(), ImageChecks: s.ImageChecks.Clone(),
		revisions: s.revisions.Clone(), counters: s.counters.Clone(), NewID: s.NewID,
		bundles: s.bundles.Clone(), bundleParts: s.bundleParts.Clone(),
	}
	again.index()
	return again
}
