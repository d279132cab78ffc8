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
		if err := ch.state.Erase(ch.name, history); err != nil {
			return err
		}
		ch.emit(subjects.EventServicePurged, "", fmt.Sprintf("%s was purged (volumes deleted: %d)", ch.name, len(purged.Deleted)), nil)
		return nil
	})
	return purged, err
}

func (ch *change) purgeNodes(ctx context.Context, record state.Service, history []state.Revision, dryRun bool) (subjects.Purged, error) {
	mounts := map[string][]string{record.DataNode: nil} // by node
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
	all := subjects.Purged{Service: ch.name, Revisions: len(history), Deleted: []subjects.Volume{}, Kept: []subjects.Volume{}}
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
