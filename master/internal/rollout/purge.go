package rollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Purge deletes an undeployed service's data, or the old data that a migration left on one node.
func (c *Coordinator) Purge(ctx context.Context, req subjects.PurgeRequest) (purged subjects.Purged, err error) {
	done, err := c.AwaitEarlier(ctx, req.Service)
	if err != nil {
		return purged, err
	}
	defer done()
	err = c.inTurn(ctx, req.Service, func() (err error) {
		v := c.view(req.Service)
		switch {
		case v.Record.Name == "" && len(v.Hosts()) == 0:
			err = subjects.Errorf(subjects.CodeNotFound, "there is no service %s; see mcp list", v.Name)
		case req.Node != "":
			purged, err = c.purgeCopy(ctx, v, req)
		default:
			purged, err = c.purgeAll(ctx, v, req.DryRun)
		}
		return err
	})
	return purged, err
}

// purgeAll deletes the volumes, and only then the history, so that a purge which is cut short can be run again.
func (c *Coordinator) purgeAll(ctx context.Context, v plan.View, dryRun bool) (purged subjects.Purged, err error) {
	if len(v.Record.Targets()) > 0 || len(v.Hosts()) > 0 {
		return purged, subjects.Errorf(subjects.CodeRefused, "%s is deployed; first run: mcp undeploy %[1]s", v.Name)
	}
	history, err := c.State.History(ctx, v.Record)
	if err != nil {
		return purged, err
	}
	c.Snapshots.Find(ctx)
	snapshots := c.Snapshots.OnMaster(v.Name)
	nodes := append(v.OldCopies(), v.Record.DataNode)
	// Every node must be able to do its part before any does.
	purged, err = c.purgeNodes(ctx, v.Name, nodes, history, true)
	if err == nil && !dryRun {
		if purged, err = c.purgeNodes(ctx, v.Name, nodes, history, false); err != nil {
			err = fmt.Errorf("%w; the history stays, so run the purge again", err)
		}
	}
	purged.Revisions, purged.Snapshots = len(history), len(snapshots)
	if offsite := len(c.State.SnapshotsOf(v.Name)) - len(snapshots); offsite > 0 {
		purged.Kept = append(purged.Kept, subjects.Volume{Node: "a repository", Source: fmt.Sprintf("%d snapshots", offsite),
			Reason: "only restic forget deletes those of a service that is gone"})
	}
	if err != nil || dryRun {
		return purged, err
	}
	if err := c.Snapshots.Delete(snapshots); err != nil {
		return purged, err
	}
	purged.Kept = append(purged.Kept, c.purgeLogs(ctx, v.Name)...)
	if err := c.State.Erase(v.Name, history); err != nil {
		return purged, err
	}
	c.emitPurged(ctx, v.Name, fmt.Sprintf("%s was purged (volumes deleted: %d)", v.Name, len(purged.Deleted)))
	return purged, nil
}

// purgeLogs returns the logs that stay. A node that is away does not hold up a purge for those.
func (c *Coordinator) purgeLogs(ctx context.Context, service string) (kept []subjects.Volume) {
	for _, node := range c.Fleet.LogKeepers(service) {
		_, err := fleet.Call(ctx, c.Fleet, subjects.LogsPurge, node, subjects.ServiceRequest{Service: service})
		if err != nil {
			kept = append(kept, subjects.Volume{Node: node, Source: "its logs", Reason: err.Error() + "; they expire by themselves"})
			continue
		}
		c.refresh(ctx, node)
	}
	return kept
}

func (c *Coordinator) purgeCopy(ctx context.Context, v plan.View, req subjects.PurgeRequest) (purged subjects.Purged, err error) {
	if !slices.Contains(v.OldCopies(), req.Node) || v.Record.Transfer != nil || v.Record.Current == nil {
		return purged, subjects.Errorf(subjects.CodeRefused, "%.70s has no old data of %s that can go; see mcp status %[2]s",
			req.Node, req.Service)
	}
	only := []state.Revision{{Target: *v.Record.Current}}
	only[0].Nodes = []string{req.Node}
	if purged, err = c.purgeNodes(ctx, req.Service, nil, only, true); err != nil {
		return purged, err
	}
	if !req.Force && len(purged.Deleted) > 0 {
		if err := c.checkElsewhere(ctx, v, req.Node, purged.Deleted); err != nil {
			return purged, err
		}
	}
	if req.DryRun {
		return purged, nil
	}
	if purged, err = c.purgeNodes(ctx, req.Service, nil, only, false); err != nil {
		return purged, err
	}
	c.emitPurged(ctx, req.Service, fmt.Sprintf("the old data of %s on %s was purged", req.Service, req.Node))
	return purged, c.State.SaveService(ctx, v.WithoutCopy(req.Node), nil)
}

// checkElsewhere refuses to delete an old copy unless all of it was copied, and the node that got it still has that.
func (c *Coordinator) checkElsewhere(ctx context.Context, v plan.View, node string, doomed []subjects.Volume) error {
	if err := v.CheckCarried(node, doomed); err != nil {
		return err
	}
	if err := c.verify(ctx, v); err != nil {
		return subjects.Errorf(subjects.CodeRefused,
			"the copy on %s may be the only one (%v); to delete it all the same, add --force", node, err)
	}
	return nil
}

func (c *Coordinator) verify(ctx context.Context, v plan.View) error {
	node := v.Record.DataNode
	if !v.Marks() && c.Fleet.Presence(node).Connected() { // the first release cannot say more than that
		return nil
	}
	req := subjects.WorkRequest{Kind: subjects.WorkVerify, Workload: v.Record.Current.Workload, Data: new(v.Record.Data)}
	stream, err := c.Fleet.OpenWork(ctx, node, req)
	if err != nil {
		return err
	}
	defer stream.Close()
	return stream.Wait()
}

// purgeNodes asks some nodes, and those where a revision had volumes.
func (c *Coordinator) purgeNodes(
	ctx context.Context, service string, nodes []string, history []state.Revision, dryRun bool,
) (subjects.Purged, error) {
	mounts, image := mountsOf(history)
	nodes = slices.AppendSeq(slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return node == "" }),
		maps.Keys(mounts))
	slices.Sort(nodes)
	all := subjects.Purged{Service: service, Deleted: []subjects.Volume{}, Kept: []subjects.Volume{}}
	for _, node := range slices.Compact(nodes) {
		if n, _ := c.State.Nodes.Get(node); n.Registration == nil {
			all.Kept = append(all.Kept, subjects.Volume{Node: node, Source: "every volume", Reason: "the node has been removed"})
			continue
		}
		slices.Sort(mounts[node])
		req := subjects.PurgeRequest{Service: service, DryRun: dryRun, Image: image, Mounts: slices.Compact(mounts[node])}
		some, err := fleet.Call(ctx, c.Fleet, subjects.ServicePurge, node, req)
		all.Deleted, all.Kept = append(all.Deleted, some.Deleted...), append(all.Kept, some.Kept...)
		if err != nil {
			return all, fmt.Errorf("purge the volumes on %s: %w", node, err)
		}
		if !dryRun { // or the copy that it last reported would count as found
			c.refresh(ctx, node)
		}
	}
	return all, nil
}

// mountsOf returns the volumes of every revision by node, and the last of their images.
func mountsOf(history []state.Revision) (mounts map[string][]string, image *subjects.Image) {
	mounts = map[string][]string{}
	for _, r := range history {
		for _, c := range r.Mounted().Components {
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
	return mounts, image
}

func (c *Coordinator) emitPurged(ctx context.Context, service, message string) {
	c.State.Emit(subjects.Event{Kind: subjects.EventServicePurged, Service: service, Actor: bus.Caller(ctx), Message: message})
}
