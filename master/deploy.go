package master

import (
	"context"

	"github.com/metacircular/mcp/subjects"
)

// deploy rolls a definition out, together with the secrets that it brings.
func (p *parts) deploy(ctx context.Context, req subjects.DeployRequest) (subjects.Result, error) {
	if err := req.Check(); err != nil {
		return subjects.Result{}, err
	}
	done, err := p.coordinator.AwaitEarlier(ctx, req.Definition.Name)
	if err != nil {
		return subjects.Result{}, err
	}
	defer done()
	return p.secrets.Bring(ctx, req, func(storeSecrets func() error) (subjects.Result, error) {
		return p.coordinator.Deploy(ctx, req, storeSecrets)
	})
}

func (p *parts) previewDeploy(ctx context.Context, req subjects.DeployRequest) (subjects.Plan, error) {
	plan, err := p.coordinator.Preview(ctx, req)
	if err != nil {
		return plan, err
	}
	if req.CheckImages {
		plan = p.updates.Preview(ctx, req, plan)
	}
	changed, err := p.secrets.Changed(req)
	for _, secret := range changed {
		if plan.Action != subjects.ActionCreate {
			plan.Action, plan.Diff = subjects.ActionUpdate, plan.Diff+"The secret "+secret.Name+" gets a new value.\n"
		}
	}
	return plan, err
}
