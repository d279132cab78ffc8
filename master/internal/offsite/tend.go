package offsite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/metacircular/mcp/kv/restic"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	tick = time.Second
	// listInterval spaces the lists that make up for a node which could not tell of a snapshot.
	listInterval = time.Hour
	// A chore that fails waits from firstRetry to longestRetry.
	firstRetry, longestRetry = 2 * time.Second, 10 * time.Minute
)

// tended is what this master remembers of a repository. Its three chores do not wait for each other.
type tended struct {
	name                    string
	gate                    gate
	listing, upkeep, backup chore
	ctx                     context.Context
	stop                    context.CancelFunc
	tasks                   sync.WaitGroup
	wake                    chan struct{}

	mu sync.Mutex
	// contents is the last list, which began at listedAt, when the nodes had said news. awaiting want a later one.
	contents []restic.Snapshot
	listedAt time.Time
	news     string
	awaiting []chan struct{}
	// backedUp is the store's count of changes at this master's last backup, and changes that at the last look.
	backedUp, changes      uint64
	changedAt, behindSince time.Time
}

// A chore is work of one kind, of which one piece runs at a time. Its fields are guarded by tended.mu.
type chore struct {
	running   bool
	notBefore time.Time
	pause     time.Duration
	failure   string
	// awaiting are closed when the piece that runs has ended, and its outcome can be read.
	awaiting []chan struct{}
}

// of returns a repository's memory, and has it tended from then on.
func (rs *Repositories) of(name string) *tended {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.tended == nil {
		rs.tended = map[string]*tended{}
	}
	if rs.tended[name] == nil {
		t := &tended{name: name, wake: make(chan struct{}, 1)}
		t.ctx, t.stop = context.WithCancel(context.Background())
		rs.tended[name] = t
		t.tasks.Go(func() { rs.tend(t) })
	}
	return rs.tended[name]
}

// Tend looks after every repository until stop.
func (rs *Repositories) Tend() (stop func()) {
	for _, r := range rs.State.Repositories.All() {
		if err := restic.Sweep(filepath.Join(rs.Dir, r.Name)); err != nil {
			rs.Log.Warn("could not delete temporary files", "repository", r.Name, "err", err)
		}
		rs.of(r.Name)
	}
	return func() {
		rs.mu.Lock()
		names := slices.Collect(maps.Keys(rs.tended))
		rs.mu.Unlock()
		for _, name := range names {
			t := rs.of(name)
			t.stop()
			t.tasks.Wait()
		}
	}
}

func (rs *Repositories) stopTending(name string) {
	t := rs.of(name)
	t.stop()
	t.tasks.Wait()
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.tended, name)
}

func (rs *Repositories) tend(t *tended) {
	rs.Fleet.AwaitReports(t.ctx)
	for {
		select {
		case <-t.ctx.Done():
			return
		case <-t.wake:
		case <-time.After(tick):
		}
		record, exists := rs.State.Repositories.Get(t.name)
		if !exists {
			continue
		}
		now := time.Now()
		if t.needsListing(rs.news(), now) {
			rs.start(t, &t.listing, "list its snapshots", rs.listOnce)
		}
		if t.needsBackup(rs.State.Changes(), record.MasterBackup, now) {
			rs.start(t, &t.backup, "back the master up", rs.backUp)
		}
		if t.isFree(&t.upkeep) {
			rs.startUpkeep(t, record, now)
		}
	}
}

func (rs *Repositories) startUpkeep(t *tended, record state.Repository, now time.Time) {
	if what, work := rs.nextUpkeep(t, record, now); work != nil {
		rs.start(t, &t.upkeep, what, work)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.upkeep = chore{} // whatever failed is no longer due
}

func (t *tended) isFree(c *chore) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !c.running && !time.Now().Before(c.notBefore)
}

// start begins a piece of a chore, if it is time, and tells once of a repository that has begun to fail.
func (rs *Repositories) start(t *tended, c *chore, what string, work func(context.Context, *tended) error) {
	if !t.isFree(c) {
		return
	}
	t.mu.Lock()
	c.running = true
	t.mu.Unlock()
	t.tasks.Go(func() {
		err := work(t.ctx, t)
		if t.ctx.Err() != nil {
			return
		}
		if failure := t.finish(c, what, err); failure != "" {
			rs.emit(t.ctx, subjects.EventRepositoryFailed, t.name, "the repository "+t.name+": "+failure)
		}
	})
}

// finish returns the chore's failure if that is the repository's first. Having to wait for another is none.
func (t *tended) finish(c *chore, what string, err error) (news string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.poke()
	for _, ended := range c.awaiting {
		close(ended)
	}
	c.awaiting = nil
	if err == nil {
		*c = chore{}
		return ""
	}
	c.running, c.pause = false, min(max(2*c.pause, firstRetry), longestRetry)
	c.notBefore = time.Now().Add(c.pause)
	if errors.Is(err, restic.ErrLocked) || errors.Is(err, errReading) {
		return ""
	}
	wasFailing := t.failure() != ""
	c.failure = fmt.Sprintf("the master could not %s: %.1000s", what, err)
	if wasFailing {
		return ""
	}
	return c.failure
}

func (t *tended) failure() string {
	return cmp.Or(t.listing.failure, t.backup.failure, t.upkeep.failure)
}

func (t *tended) poke() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

// tryAgain ends the pauses after failures.
func (t *tended) tryAgain() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listing.notBefore, t.backup.notBefore, t.upkeep.notBefore = time.Time{}, time.Time{}, time.Time{}
}

// news changes whenever a node has written a snapshot.
func (rs *Repositories) news() string {
	var lines []string
	rs.reports(func(_, service string, r subjects.OffsiteReport) {
		lines = append(lines, fmt.Sprint(service, r.Last, r.Void))
	})
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (t *tended) needsListing(news string, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return news != t.news || len(t.awaiting) > 0 || now.Sub(t.listedAt) >= listInterval || t.listing.failure != ""
}

// awaitListing waits for a list that begins after now, or for its failure.
//
// It is patient with this master's first list. Until then the stored one may be from a backup, and lack the latest snapshots.
func (t *tended) awaitListing(ctx context.Context) {
	listed, patience := make(chan struct{}), refreshWait
	t.mu.Lock()
	t.awaiting, t.listing.notBefore = append(t.awaiting, listed), time.Time{}
	if t.listedAt.IsZero() && t.listing.failure == "" {
		patience = listTimeout
	}
	t.mu.Unlock()
	t.poke()
	select {
	case <-listed:
	case <-time.After(patience):
	case <-ctx.Done():
	case <-t.ctx.Done():
	}
}

func (rs *Repositories) listOnce(ctx context.Context, t *tended) error {
	began, news := time.Now(), rs.news()
	t.mu.Lock()
	t.listing.awaiting, t.awaiting = t.awaiting, nil
	t.mu.Unlock()
	contents, err := rs.list(ctx, t.name)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.contents, t.listedAt, t.news = contents, began, news
	return nil
}

func (rs *Repositories) problemOf(r state.Repository) string {
	if r.Damage != "" {
		return fmt.Sprintf("its check failed: %s; once that is repaired, run: mcp repository check %s --read-all", r.Damage, r.Name)
	}
	t := rs.of(r.Name)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failure()
}

// Notices names the repositories that have a problem, and the services whose last snapshot failed.
func (rs *Repositories) Notices() (notices []subjects.Notice) {
	for _, a := range rs.Conditions() {
		notices = append(notices, subjects.Notice{Kind: subjects.NoticeRepository, Message: a.Message})
	}
	rs.reports(func(node, service string, r subjects.OffsiteReport) {
		record, _ := rs.State.Services.Get(service)
		if t := record.Running(); r.Failure != "" && t != nil && t.Definition.Snapshot.Repository != "" && record.DataNode == node {
			notices = append(notices, subjects.Notice{Kind: subjects.NoticeSnapshot, Node: node, Service: service,
				Message: fmt.Sprintf("the last snapshot of %s failed: %.1000s", service, r.Failure)})
		}
	})
	return notices
}

// Conditions returns an alert for each repository that has a problem.
func (rs *Repositories) Conditions() (found []subjects.Alert) {
	for _, r := range rs.State.Repositories.All() {
		if problem := rs.problemOf(r); problem != "" {
			found = append(found, subjects.Alert{Name: subjects.AlertRepository, Subject: r.Name,
				Message: "the repository " + r.Name + ": " + problem})
		}
	}
	return found
}
