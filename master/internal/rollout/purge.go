package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Purge deletes an undeployed service's volumes, and only then its history, so
// that a purge which is cut short can be run again.
func (c *Coordinator) Purge(ctx context.Context, req subjects.PurgeRequest) (purged subjects.Purged, err error) {
	_, err = c.change(ctx, req.Service, func(ch *change) error {
		record := ch.record()
		if record.Name == "" && len(ch.fleet.Hosts(ch.name)) == 0 {
			return subjects.Errorf(subjects.CodeNotFound, "there is no service %s; see mcp list", ch.name)
		}
		if req.Node != "" {
			purged, err = ch.purgeCopy(ctx, record, req)
			return err
		}
		if len(record.Targets()) > 0 || len(ch.fleet.Hosts(ch.name)) > 0 {
			return subjects.Errorf(subjects.CodeRefused, "%s is deployed; first run: mcp undeploy %[1]s", ch.name)
		}
		history, err := ch.state.History(ctx, record)
		if err != nil {
			return err
		}
		// Every node must be able to do its part before any does.
		if purged, err = ch.purgeNodes(ctx, record, history, true); err != nil || req.DryRun {
			return err
		}
		if purged, err = ch.purgeNodes(ctx, record, history, false); err != nil {
			return fmt.Errorf("%w; the history stays, so run the purge again", err)
		}
		if err := ch.deleteSnapshots(ch.state.SnapshotsOf(ch.name)); err != nil {
			return err
		}
		if err := ch.state.Erase(ch.name, history); err != nil {
			return err
		}
		ch.emit(subjects.EventServicePurged, "", fmt.Sprintf("%s was purged (volumes deleted: %d)", ch.name, len(purged.Deleted)), nil)
		return nil
	})
	return purged, err
}

// purgeCopy deletes the old data that a migration left on a node.
func (ch *change) purgeCopy(ctx context.Context, record state.Service, req subjects.PurgeRequest) (purged subjects.Purged, err error) {
	if !slices.Contains(record.Copies, req.Node) || record.DataNode == req.Node || record.Transfer != nil {
		return purged, subjects.Errorf(subjects.CodeRefused, "%.70s has no old data of %s that can go; see mcp status %[2]s", req.Node, ch.name)
	}
	only := state.Revision{Target: *record.Current}
	only.Nodes = []string{req.Node}
	purged, err = ch.purgeNodes(ctx, state.Service{}, []state.Revision{only}, req.DryRun)
	if purged.Revisions, purged.Snapshots = 0, 0; err != nil || req.DryRun {
		return purged, err
	}
	ch.emit(subjects.EventServicePurged, "", fmt.Sprintf("the old data of %s on %s was purged", ch.name, req.Node), nil)
	return purged, ch.write(func(s *state.Service) {
		s.Copies = slices.DeleteFunc(s.Copies, func(node string) bool { return node == req.Node })
	})
}

func (ch *change) purgeNodes(ctx context.Context, record state.Service, history []state.Revision, dryRun bool) (subjects.Purged, error) {
	mounts := map[string][]string{record.DataNode: nil} // by node
	for _, node := range record.Copies {
		mounts[node] = nil
	}
	var image *subjects.Image
	for _, r := range history {
		for _, c := range r.Definition.Components {
			if pinned, ok := r.Images[c.Name]; ok {
				image = &pinned
			}
			for _, node := range r.Nodes {
				if len(c.Volumes) > 0 {
					mounts[node] = append(mounts[node], c.Volumes...)
				}
			}
		}
	}
	all := subjects.Purged{Service: ch.name, Revisions: len(history), Snapshots: len(ch.state.SnapshotsOf(ch.name)), Deleted: []subjects.Volume{}, Kept: []subjects.Volume{}}
	for _, node := range slices.Sorted(maps.Keys(mounts)) {
		if n, _ := ch.state.Nodes.Get(node); n.Registration == nil {
			if node != "" {
				all.Kept = append(all.Kept, subjects.Volume{Node: node, Source: "every volume", Reason: "the node has been removed"})
			}
			continue
		}
		slices.Sort(mounts[node])
		some, err := fleet.Call(ctx, ch.fleet, subjects.ServicePurge, node, subjects.PurgeRequest{Service: ch.name, DryRun: dryRun, Image: image, Mounts: slices.Compact(mounts[node])})
		if all.Deleted, all.Kept = append(all.Deleted, some.Deleted...), append(all.Kept, some.Kept...); err != nil {
			return all, fmt.Errorf("purge the volumes on %s: %w", node, err)
		}
	}
	return all, nil
}
