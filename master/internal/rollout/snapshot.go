package rollout

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	units "github.com/docker/go-units"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const longestSnapshotRetry = 10 * time.Minute

func snapshotFile(s subjects.Snapshot) string {
	return path.Join(files.Snapshots, s.Service, s.ID+".tar.zst")
}
func snapshotKey(s subjects.Snapshot) string { return s.Service + "." + s.ID }

// Snapshot copies a service's volumes to the master.
func (c *Coordinator) Snapshot(ctx context.Context, req subjects.ServiceRequest) (subjects.Result, error) {
	return c.change(ctx, req.Service, func(ch *change) error { return ch.snapshot(ctx) })
}

// Snapshots lists the snapshots.
func (c *Coordinator) Snapshots(_ context.Context, req subjects.PageRequest) (subjects.Page[subjects.Snapshot], error) {
	rows := c.state.Snapshots.All()
	for i := range rows {
		rows[i].Path = c.cfg.Files.Path(snapshotFile(rows[i]))
	}
	return bus.PageOf(rows, snapshotKey, req), nil
}

// withData returns the record of a service that has volumes somewhere.
func (ch *change) withData() (state.Service, error) {
	switch record := ch.record(); {
	case len(ch.fleet.Held(ch.name)) > 0:
		return record, subjects.Errorf(subjects.CodeRefused, "%s is held; first run: mcp adopt %[1]s", ch.name)
	case record.Current == nil:
		return record, subjects.Errorf(subjects.CodeNotFound, "%s has never been deployed", ch.name)
	case !record.Current.Definition.HasData():
		return record, subjects.Errorf(subjects.CodeRefused, "%s has no writable volume", ch.name)
	default:
		return record, nil
	}
}

func (ch *change) snapshot(ctx context.Context) error {
	record, err := ch.withData()
	if err != nil {
		return err
	}
	def := record.Current.Definition
	if def.Snapshot.Method == spec.MethodNone {
		return subjects.Errorf(subjects.CodeRefused, `%s has [snapshot] method = "none"`, ch.name)
	}
	limit := cmp.Or(time.Duration(def.Snapshot.Timeout), ch.cfg.SnapshotTimeout)
	limited, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("its timeout of %v ran out", limit))
	defer cancel()
	now := time.Now().UTC()
	s := subjects.Snapshot{ID: strings.Replace(now.Format("20060102-150405.000"), ".", "-", 1), Service: ch.name, Node: record.DataNode, Revision: record.Current.Revision,
		Time: now, Volumes: def.SnapshotVolumes(), Excludes: def.Snapshot.Excludes}
	if err = ch.take(limited, record.Current.Workload, &s); err == nil {
		err = ch.state.Snapshots.Put(snapshotKey(s), s)
	}
	if err != nil {
		ch.step(ctx, "snapshot", subjects.StepFailed, "")
		first, _, _ := strings.Cut(err.Error(), "\n")
		ch.emit(subjects.EventSnapshotFailed, subjects.SeverityError, "the snapshot of "+ch.name+" failed: "+first, nil)
		return err
	}
	ch.emit(subjects.EventSnapshotTaken, "", "a snapshot of "+ch.name+" was taken", map[string]string{"snapshot": s.ID})
	ch.step(ctx, "snapshot", subjects.StepOK, fmt.Sprintf("%s, %s, in %s", s.ID, units.BytesSize(float64(s.Size)), ch.cfg.Files.Path(snapshotFile(s))))
	all := ch.state.SnapshotsOf(ch.name)
	return ch.deleteSnapshots(all[:max(len(all)-cmp.Or(def.Snapshot.Retain, ch.cfg.Retain), 0)])
}

func (ch *change) take(ctx context.Context, w subjects.Workload, s *subjects.Snapshot) error {
	if err := ch.cfg.Files.Room(snapshotFile(*s), 0); err != nil {
		return err
	}
	stream, err := ch.open(ctx, s.Node, subjects.WorkRequest{Kind: subjects.WorkSnapshot, Workload: w, Volumes: s.Volumes, Excludes: s.Excludes})
	if err != nil {
		return err
	}
	defer stream.Close()
	first, err := stream.Next()
	size, _ := strconv.ParseInt(string(first.Data), 10, 64)
	if err := cmp.Or(err, ch.cfg.Files.Room(snapshotFile(*s), size)); err != nil {
		return err
	}
	f, err := ch.cfg.Files.Put(ctx, snapshotFile(*s), stream.Reader(nil), func(string) error { return stream.Wait() })
	s.Size, s.SHA256 = f.Size, f.SHA256
	return err
}

func (c *Coordinator) deleteSnapshots(old []subjects.Snapshot) error {
	for _, s := range old {
		if err := c.state.Snapshots.Delete(snapshotKey(s)); err != nil {
			return err
		} else if err := c.cfg.Files.Delete(snapshotFile(s)); err != nil {
			return err
		}
	}
	return nil
}

// open starts a step on a node's volumes.
func (ch *change) open(ctx context.Context, node string, req subjects.WorkRequest) (*bus.Stream, error) {
	req.Service, req.User, req.Stream = ch.name, subjects.Master, bus.NewStreamID()
	if _, err := fleet.Call(ctx, ch.fleet, subjects.VolumeWork, node, req); err != nil {
		return nil, err
	}
	return ch.fleet.OpenStream(ctx, node, req.Stream)
}

// snapshotInterval returns how often a service is due a snapshot, or 0 for never.
func snapshotInterval(s state.Service) time.Duration {
	t := s.Running()
	if t == nil || t.Definition.Snapshot.Method == spec.MethodNone || t.Wanted() == subjects.WantedStopped {
		return 0
	}
	return time.Duration(t.Definition.Snapshot.Interval)
}

func (c *Coordinator) lastSnapshot(service string) (last time.Time) {
	if all := c.state.SnapshotsOf(service); len(all) > 0 {
		last = all[len(all)-1].Time
	}
	return last
}

// snapshotIfDue asks again, since the change that it queued behind may have been a snapshot, a stop or an undeploy.
func (ch *change) snapshotIfDue(ctx context.Context) error {
	if interval := snapshotInterval(ch.record()); interval == 0 || time.Since(ch.lastSnapshot(ch.name)) < interval {
		return nil
	}
	ch.actor = subjects.Master
	return ch.snapshot(ctx)
}

// schedule takes the snapshots that are due, one at a time, until ctx ends.
func (c *Coordinator) schedule(ctx context.Context) {
	tried, overdue := map[string]time.Time{}, map[string]bool{}
	scheduled := c.state.Services.Index(func(s state.Service) []string {
		if snapshotInterval(s) == 0 {
			return nil
		}
		return []string{""}
	})
	for c.fleet.Settled(ctx); bus.Sleep(ctx, time.Second); {
		for _, s := range scheduled.Get("") {
			interval, last := snapshotInterval(s), c.lastSnapshot(s.Name)
			if time.Since(last) < interval || time.Since(tried[s.Name]) < min(interval, longestSnapshotRetry) {
				continue
			}
			_, err := c.change(ctx, s.Name, func(ch *change) error { return ch.snapshotIfDue(ctx) })
			late := err != nil && time.Since(cmp.Or(last, s.Running().Time)) > 2*interval
			if late && !overdue[s.Name] {
				c.state.Emit(subjects.Event{Kind: subjects.EventSnapshotOverdue, Severity: subjects.SeverityError, Service: s.Name, Message: s.Name + " has had no snapshot for twice its interval"})
			}
			tried[s.Name], overdue[s.Name] = time.Now(), late
		}
	}
}
