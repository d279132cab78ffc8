package agent

import (
	"context"
	"path/filepath"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/subjects"
)

// checkCall is asked before each call is handled, be it the master's or an admin's.
func (a *agent) checkCall(_, _ string, _ bool, request any) error { return a.admit(request) }

// admit refuses a message that needs a feature which this agent lacks, and prepares the directory for one that it will store.
func (a *agent) admit(message any) error {
	if len(subjects.NeedsOf(message).Master) == 0 {
		return nil
	}
	own := &subjects.Registration{Features: subjects.Features()}
	if err := subjects.CheckNodeFeatures(message, a.id.Node, own); err != nil {
		return err
	}
	switch message.(type) {
	case subjects.Route, subjects.LogsRequest, subjects.ImageQuery, subjects.ForwardRequest: // nothing of these is stored
		return nil
	}
	return a.raiseFormat()
}

// raiseFormat keeps the first release out of the directory. It would serve an entry without the fields that it does not know.
func (a *agent) raiseFormat() error {
	var id identity
	path := filepath.Join(a.cfg.Dir, identityFile)
	if err := disk.ReadJSON(path, &id); err != nil {
		return err
	}
	if id.Format >= featureFormat {
		return nil
	}
	id.Format = featureFormat
	return disk.WriteJSON(path, id)
}

func (a *agent) listFeatures(context.Context, subjects.Empty) (subjects.FeatureSet, error) {
	return subjects.FeatureSet{Version: a.cfg.Version, Features: subjects.Features()}, nil
}

// describe has the workload of containers that are adopted name what it needs, as that of a deploy does.
func (a *agent) describe(ctx context.Context, req subjects.AdoptRequest) (subjects.Described, error) {
	described, err := a.services.Describe(ctx, req)
	described.Needs = subjects.NeedsOf(described.Workload)
	return described, err
}
