package stream

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/subjects"
)

// Logs opens a stream on each node that has logs of the service.
func (o Opener) Logs(ctx context.Context, req subjects.LogsRequest) (opened subjects.Opened, err error) {
	req.User = bus.Caller(ctx)
	if _, err := req.Pattern(); err != nil {
		return opened, err
	}
	where, err := o.LogsWhere(ctx, subjects.ServiceRequest{Service: req.Service})
	if err != nil {
		return opened, err
	}
	if err := o.checkSelection(ctx, req); err != nil {
		return opened, err
	}
	nodes, err := narrow(req.StreamRequest, slices.Concat(where.Former, where.Running))
	if err != nil {
		return opened, err
	}
	errs := make([]error, len(nodes))
	var asking sync.WaitGroup
	for i, node := range nodes {
		asking.Go(func() { _, errs[i] = fleet.Call(ctx, o.Fleet, subjects.ServiceLogs, node, req) })
	}
	asking.Wait()
	for i, err := range errs {
		if err == nil {
			opened.Nodes = append(opened.Nodes, nodes[i])
		} else {
			opened.Warnings = append(opened.Warnings, err.Error())
		}
	}
	if len(opened.Nodes) == 0 {
		return subjects.Opened{}, errors.Join(errs...)
	}
	return opened, nil
}

// LogsWhere finds the nodes that run a service, that keep logs of it, or on which it last failed.
func (o Opener) LogsWhere(ctx context.Context, req subjects.ServiceRequest) (where subjects.LogNodes, err error) {
	record, running, err := o.find(ctx, &subjects.StreamRequest{ComponentRequest: subjects.ComponentRequest{Service: req.Service}})
	if err != nil {
		return where, err
	}
	former := o.Fleet.LogKeepers(req.Service)
	if len(running) == 0 { // a node of the first release has the end of a failed log, and does not say so
		last, _, err := o.State.Revision(ctx, req.Service, record.LastRevision)
		if err == nil && last.Failure != "" {
			former = slices.Compact(slices.Sorted(slices.Values(append(former, last.Nodes...))))
		}
	}
	former = slices.DeleteFunc(former, func(node string) bool { return slices.Contains(running, node) })
	return subjects.LogNodes{Running: running, Former: former}, nil
}

// checkSelection refuses a revision or a component that the service has never had, which would only give an empty log.
func (o Opener) checkSelection(ctx context.Context, req subjects.LogsRequest) error {
	record, known := o.State.Services.Get(req.Service)
	if !known || len(o.Fleet.Held(req.Service)) > 0 { // only the nodes know
		return nil
	}
	if req.Revision < 0 || req.Revision > record.LastRevision {
		return subjects.Errorf(subjects.CodeNotFound, "%s has no revision %d; see mcp history %[1]s", req.Service, req.Revision)
	}
	if req.Component == "" {
		return nil
	}
	for _, t := range record.Targets() {
		if t.Definition.Component(req.Component) != nil {
			return nil
		}
	}
	history, err := o.State.History(ctx, record)
	if err != nil {
		return err
	}
	for _, r := range history {
		if r.Definition.Component(req.Component) != nil {
			return nil
		}
	}
	return subjects.Errorf(subjects.CodeNotFound, "%s has no component %.70q", req.Service, req.Component)
}
