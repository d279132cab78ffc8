// Package stream has nodes open the streams that operators ask for. The bytes
// then flow between the two over the hub, and not through any code here.
package stream

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// An Opener opens streams in one cluster.
type Opener struct {
	State *state.State
	Fleet *fleet.Fleet
}

// Exec opens a stream to a command on the service's first node that is connected.
func (o Opener) Exec(ctx context.Context, req subjects.ExecRequest) (subjects.Opened, error) {
	return o.command(ctx, subjects.ServiceExec, req, "")
}

// Run is Exec in a fresh instance.
func (o Opener) Run(ctx context.Context, req subjects.ExecRequest) (subjects.Opened, error) {
	return o.command(ctx, subjects.ServiceRun, req, "a fresh instance of ")
}

func (o Opener) command(
	ctx context.Context, call subjects.Call[subjects.ExecRequest, subjects.Empty], req subjects.ExecRequest, where string,
) (opened subjects.Opened, err error) {
	node, err := o.oneNode(ctx, &req.StreamRequest)
	if err != nil {
		return opened, err
	}
	if _, err := fleet.Call(ctx, o.Fleet, call, node, req); err != nil {
		return opened, err
	}
	program := "its own command"
	if len(req.Args) > 0 {
		program = fmt.Sprintf("%.100s", req.Args[0])
	}
	// The arguments may hold a secret, and events are for viewers too.
	o.State.Emit(subjects.Event{
		Kind:    subjects.EventExecStarted,
		Service: req.Service,
		Node:    node,
		Actor:   req.User,
		Message: program + " was run in " + where + path.Join(req.Service, req.Component),
		Data:    map[string]string{"program": program},
	})
	return subjects.Opened{Nodes: []string{node}}, nil
}

// oneNode returns the service's first node that is connected.
func (o Opener) oneNode(ctx context.Context, req *subjects.StreamRequest) (string, error) {
	_, nodes, err := o.find(ctx, req)
	if err != nil {
		return "", err
	}
	nodes, err = narrow(*req, nodes)
	if err != nil {
		return "", err
	}
	return nodes[max(slices.IndexFunc(nodes, func(n string) bool { return o.Fleet.Presence(n).Connected() }), 0)], nil
}

// File opens a stream to a file in a volume, which an undeployed service still has.
func (o Opener) File(ctx context.Context, req subjects.FileRequest) (opened subjects.Opened, err error) {
	record, nodes, err := o.find(ctx, &req.StreamRequest)
	if err != nil {
		return opened, err
	}
	if len(nodes) == 0 && record.DataNode != "" {
		nodes = []string{record.DataNode}
	}
	if nodes, err = narrow(req.StreamRequest, nodes); err != nil {
		return opened, err
	} else if len(nodes) > 1 {
		return opened, subjects.Errorf(subjects.CodeInvalid, "%s is on %s; choose one with --node", req.Service,
			strings.Join(nodes, ", "))
	}
	w, err := o.workload(ctx, record, req.Service, nodes[0])
	if err != nil {
		return opened, err
	}
	located, err := req.Locate(w)
	if err == nil {
		_, err = fleet.Call(ctx, o.Fleet, subjects.VolumeFile, nodes[0], located)
	}
	return subjects.Opened{Nodes: nodes}, err
}

func (o Opener) workload(ctx context.Context, record state.Service, service, node string) (subjects.Workload, error) {
	if held, ok := o.Fleet.Held(service)[node]; ok && !held.Tombstone {
		return fleet.Call(ctx, o.Fleet, subjects.ServiceGet, node, subjects.ServiceRequest{Service: service})
	}
	if record.Current != nil {
		return record.Current.Workload, nil
	}
	last, ok, err := o.State.Revision(ctx, service, record.LastRevision)
	if err == nil && !ok {
		err = subjects.Errorf(subjects.CodeNotFound, "%s has no revision yet", service)
	}
	return last.Workload, err
}

// find also fills in the user.
func (o Opener) find(ctx context.Context, req *subjects.StreamRequest) (state.Service, []string, error) {
	o.Fleet.AwaitReports(ctx)
	req.User = bus.Caller(ctx)
	record, known := o.State.Services.Get(req.Service)
	nodes := o.Fleet.Hosts(req.Service)
	if !known && len(nodes) == 0 {
		return record, nil, subjects.Errorf(subjects.CodeNotFound, "there is no service %.70s; see mcp list", req.Service)
	}
	return record, nodes, nil
}

func narrow(req subjects.StreamRequest, nodes []string) ([]string, error) {
	switch {
	case len(nodes) == 0:
		return nil, subjects.Errorf(subjects.CodeNotFound, "%s is not deployed", req.Service)
	case req.Node == "":
		return nodes, nil
	case !slices.Contains(nodes, req.Node):
		return nil, subjects.Errorf(subjects.CodeNotFound, "%s is on %s, not on %.70s", req.Service, strings.Join(nodes, ", "),
			req.Node)
	}
	return []string{req.Node}, nil
}

// Upgrade opens a stream that takes a program to a node.
func (o Opener) Upgrade(ctx context.Context, req subjects.UpgradeRequest) (opened subjects.Opened, err error) {
	req.User = bus.Caller(ctx)
	_, err = fleet.Call(ctx, o.Fleet, subjects.NodeUpgrade, req.Node, req)
	return subjects.Opened{Nodes: []string{req.Node}}, err
}
