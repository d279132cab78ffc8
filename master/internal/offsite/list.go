package offsite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/metacircular/mcp/kv/restic"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// refreshWait is how long a command waits for a newer list of a repository. After it, the stored one is used.
	refreshWait = 20 * time.Second
	listTimeout = 5 * time.Minute
)

// Refresh brings the stored lists of snapshots up to date, as far as the repositories answer in time.
func (rs *Repositories) Refresh(ctx context.Context) {
	var listing sync.WaitGroup
	for _, r := range rs.State.Repositories.All() {
		listing.Go(func() { rs.of(r.Name).awaitListing(ctx) })
	}
	listing.Wait()
}

// list returns what the repository has of this cluster's, and stores the snapshots of its services.
func (rs *Repositories) list(ctx context.Context, name string) ([]restic.Snapshot, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, listTimeout, fmt.Errorf("it did not answer within %v", listTimeout))
	defer cancel()
	r, err := rs.open(ctx, name)
	if err != nil {
		return nil, err
	}
	before := map[string]bool{}
	for _, row := range rs.listed(name) {
		before[state.OffsiteKey(row)] = true
	}
	all, err := r.Snapshots(ctx, restic.Tag(restic.TagCluster, rs.Cluster))
	if err != nil {
		return nil, err
	}
	void := rs.voidSnapshots()
	// One that Take has stored meanwhile may be too new for this list.
	rows := slices.DeleteFunc(rs.listed(name), func(s subjects.Snapshot) bool { return before[state.OffsiteKey(s)] })
	for _, s := range all {
		if row, ok := s.OfService(name); ok && !isVoid(s, void) {
			rows = append(rows, row)
		}
	}
	return all, rs.replaceList(name, rows)
}

func (rs *Repositories) listed(name string) []subjects.Snapshot {
	return slices.DeleteFunc(rs.State.Offsite.All(), func(s subjects.Snapshot) bool { return s.Repository != name })
}

func (rs *Repositories) replaceList(name string, rows []subjects.Snapshot) error {
	byKey := map[string]subjects.Snapshot{}
	for _, row := range rows {
		byKey[state.OffsiteKey(row)] = row
	}
	for _, old := range rs.listed(name) {
		if _, stays := byKey[state.OffsiteKey(old)]; stays {
			continue
		}
		if err := rs.State.Offsite.Delete(state.OffsiteKey(old)); err != nil {
			return err
		}
	}
	for key, row := range byKey {
		if err := rs.State.Offsite.Put(key, row); err != nil {
			return err
		}
	}
	return nil
}

// reports visits what each node says of its off-site snapshots.
func (rs *Repositories) reports(visit func(node, service string, r subjects.OffsiteReport)) {
	for _, n := range rs.State.Nodes.All() {
		for service, o := range rs.Fleet.Presence(n.Name).Services {
			if o.Offsite != nil {
				visit(n.Name, service, *o.Offsite)
			}
		}
	}
}

// voidSnapshots returns restic's IDs of those that nodes have disowned, by node.
func (rs *Repositories) voidSnapshots() map[string][]string {
	void := map[string][]string{}
	rs.reports(func(node, _ string, r subjects.OffsiteReport) { void[node] = append(void[node], r.Void...) })
	return void
}

// isVoid lets a node speak only of its own.
func isVoid(s restic.Snapshot, void map[string][]string) bool {
	const shortID = 8
	return slices.ContainsFunc(void[s.Hostname], func(id string) bool { return len(id) >= shortID && strings.HasPrefix(s.ID, id) })
}
