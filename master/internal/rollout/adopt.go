package rollout

import (
	"context"
	"fmt"
	"strings"

	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Adopt records a held service, or containers that were started by hand. An
// adoption is never undone, since that would remove what the operator had.
func (c *Coordinator) Adopt(ctx context.Context, req subjects.AdoptRequest) (adopted subjects.Adopted, err error) {
	adopted.Result, err = c.change(ctx, req.Service, func(ch *change) error {
		now := ch.present(ctx)
		switch {
		case now.err != nil:
			return now.err
		case now.running != nil && (!now.held || len(req.Containers) > 0):
			return subjects.Errorf(subjects.CodeRefused, "mcp already runs %s; adopt containers under another name", ch.name)
		case now.running != nil && len(ch.fleet.Hosts(ch.name)) > now.running.Definition.ReplicaCount():
			return subjects.Errorf(subjects.CodeRefused, "%s is on %s, and adopting one would remove another; first undeploy the one to go, with --direct and --node", ch.name, strings.Join(ch.fleet.Hosts(ch.name), " and "))
		case now.running == nil && now.held && len(req.Containers) == 0:
			return ch.undeploy(ctx)
		case now.running == nil:
			if now.running, err = ch.describe(ctx, req); err != nil {
				return err
			}
		}
		if err := ch.acceptAs(ctx, now.running); err != nil {
			return err
		}
		adopted.Definition = now.running.Definition
		nodes := strings.Join(now.running.Nodes, ", ")
		ch.emit(subjects.EventServiceAdopted, "", fmt.Sprintf("%s was adopted on %s", ch.name, nodes), nil)
		ch.step(ctx, "place", subjects.StepOK, fmt.Sprintf("adopted on %s (revision %d)", nodes, ch.result.Revision))
		return ch.enforce(ctx, "adopt")
	})
	return adopted, err
}

// describe finds the one node that has a request's containers.
func (ch *change) describe(ctx context.Context, req subjects.AdoptRequest) (*state.Target, error) {
	var nodes []string
	for _, n := range ch.state.Nodes.All() {
		if n.Name == req.Node || req.Node == "" && n.Registration != nil && n.Registration.Engine != "" && ch.fleet.Presence(n.Name).Connected() {
			nodes = append(nodes, n.Name)
		}
	}
	if len(nodes) == 0 && req.Node != "" {
		return nil, subjects.Errorf(subjects.CodeNotFound, "there is no node %.70q; see mcp node list", req.Node)
	}
	var found []string
	var described subjects.Described
	missing := subjects.Errorf(subjects.CodeNotFound, "no node holds %s, and none that is connected has a container engine", ch.name)
	for _, node := range nodes {
		switch d, err := fleet.Call(ctx, ch.fleet, subjects.ContainerDescribe, node, req); {
		case subjects.CodeOf(err) == subjects.CodeNotFound:
			missing = fmt.Errorf("%w on %s", err, strings.Join(nodes, ", "))
		case err != nil:
			return nil, fmt.Errorf("%s: %w", node, err)
		default:
			found, described = append(found, node), d
		}
	}
	switch data := ch.record().DataNode; {
	case len(found) == 0:
		return nil, missing
	case len(found) > 1:
		return nil, subjects.Errorf(subjects.CodeRefused, "there are such containers on %s; choose one with --node", strings.Join(found, " and "))
	case data != "" && data != found[0]:
		return nil, subjects.Errorf(subjects.CodeRefused, "an earlier %s has data on %s; purge it, or choose another name", ch.name, data)
	}
	if err := (subjects.DeployRequest{Definition: described.Definition}).Check(); err != nil {
		return nil, subjects.Errorf(subjects.CodeRefused, "no definition can describe that: %v", err)
	}
	for _, warning := range described.Warnings {
		ch.step(ctx, "container", subjects.StepWarning, warning)
	}
	described.Definition.Name, described.Definition.Node, described.Zone = ch.name, found[0], ch.cfg.Zone
	return ch.target("adopt", described.Workload, found), nil
}
