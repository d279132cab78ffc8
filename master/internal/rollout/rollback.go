package rollout

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Rollback deploys an earlier revision, by its recorded digests.
func (c *Coordinator) Rollback(ctx context.Context, req subjects.RevisionRequest) (subjects.Result, error) {
	return c.change(ctx, req.Service, func(ch *change) error {
		now := ch.present(ctx)
		to, err := c.revision(ctx, req, now.held)
		if err := cmp.Or(now.err, err); err != nil {
			return err
		}
		if err := ch.permit(ctx, to.Definition, now); err != nil {
			return err
		}
		w := subjects.Workload{Definition: to.Definition, Images: to.Images, Zone: c.cfg.Zone}
		if now.running != nil {
			w.Restarts = now.running.Restarts
		}
		if err := ch.admit(ctx, "rollback", w, now); err != nil {
			return err
		}
		status, detail := subjects.StepOK, fmt.Sprintf("to revision %d", to.Revision)
		if now.last != nil && w.ChangesImageOnData(now.last.Workload) {
			status, detail = subjects.StepWarning, detail+"; its volumes stay as the later image left them"
		}
		ch.step(ctx, "rollback", status, detail)
		return ch.roll(ctx)
	})
}

// ShowRevision returns one revision.
func (c *Coordinator) ShowRevision(ctx context.Context, req subjects.RevisionRequest) (subjects.Workload, error) {
	r, err := c.revision(ctx, req, false)
	return r.Workload, err
}

// revision finds the one that a request means. What comes before a held change is the current revision.
func (c *Coordinator) revision(ctx context.Context, req subjects.RevisionRequest, held bool) (state.Revision, error) {
	record, known := c.state.Services.Get(req.Service)
	if !known {
		return state.Revision{}, subjects.Errorf(subjects.CodeNotFound, "there is no service %.70s; see mcp list", req.Service)
	}
	history, err := c.state.History(ctx, record)
	for _, r := range slices.Backward(history) {
		earlier := record.Current != nil && (r.Revision < record.Current.Revision || held && r.Revision == record.Current.Revision)
		if r.Revision == req.Revision || req.Revision == 0 && earlier && r.Failure == "" {
			return r, nil
		}
	}
	what := "earlier revision that worked"
	if req.Revision != 0 {
		what = fmt.Sprint("revision ", req.Revision)
	}
	return state.Revision{}, cmp.Or(err, subjects.Errorf(subjects.CodeNotFound, "%s has no %s; see mcp history %[1]s", req.Service, what))
}
