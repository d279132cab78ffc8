package view

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// gather asks some nodes at once.
func gather[T any](v View, wanted func(state.Node) bool, ask func(node string) []T) []T {
	nodes := slices.DeleteFunc(v.State.Nodes.All(), func(n state.Node) bool { return !wanted(n) })
	answers := make([][]T, len(nodes))
	var asking sync.WaitGroup
	for i, n := range nodes {
		asking.Go(func() { answers[i] = ask(n.Name) })
	}
	asking.Wait()
	return slices.Concat(answers...)
}

// Top measures the instances of every node that has any.
func (v View) Top(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.InstanceUsage], error) {
	v.Fleet.AwaitReports(ctx)
	rows := gather(v, func(n state.Node) bool {
		return len(v.Fleet.Presence(n.Name).Services) > 0
	}, func(node string) []subjects.InstanceUsage {
		rows, err := fleet.List(ctx, v.Fleet, subjects.NodeTop, node)
		for name, o := range v.Fleet.Presence(node).Services {
			for i := 0; err != nil && i < len(o.Instances); i++ {
				rows = append(rows, subjects.InstanceUsage{Service: name, Component: o.Instances[i].Component, Problem: err.Error()})
			}
		}
		for i := range rows {
			rows[i].Node = node
		}
		return rows
	})
	return bus.PageOf(rows, func(u subjects.InstanceUsage) string { return u.Service + " " + u.Node + " " + u.Component }, req), nil
}

// Traffic adds up the samples of the edges and of a service's own nodes, as far as they answer.
func (v View) Traffic(ctx context.Context, req subjects.ServiceRequest) (subjects.Page[subjects.Sample], error) {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	hosts, sums := v.Fleet.Hosts(req.Service), map[int64]subjects.Sample{}
	for _, s := range gather(v, func(n state.Node) bool {
		return n.Edge || slices.Contains(hosts, n.Name)
	}, func(node string) []subjects.Sample {
		page, _ := fleet.Call(ctx, v.Fleet, subjects.NodeTraffic, node, req)
		return page.Items
	}) {
		sum := sums[s.Time.Unix()]
		sum.Time, sum.Requests, sum.Errors = s.Time, sum.Requests+s.Requests, sum.Errors+s.Errors
		sum.Abandoned += s.Abandoned
		sum.Waiting += s.Waiting
		sum.Refused.Add(s.Refused)
		for i, n := range s.Latency {
			sum.Latency[i] += n
		}
		sums[s.Time.Unix()] = sum
	}
	page := subjects.Page[subjects.Sample]{Items: []subjects.Sample{}}
	for _, at := range slices.Sorted(maps.Keys(sums)) {
		page.Items = append(page.Items, sums[at])
	}
	return page, nil
}

// glanceTimeout keeps a node that has just been lost from holding up a dashboard.
const glanceTimeout = time.Second

// Paths lists the links of the edges that answer.
func (v View) Paths(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.EdgePath], error) {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	rows := gather(v, func(n state.Node) bool { return n.Edge }, func(edge string) (rows []subjects.EdgePath) {
		paths, _ := fleet.List(ctx, v.Fleet, subjects.NodePaths, edge)
		for _, path := range paths {
			rows = append(rows, subjects.EdgePath{Edge: edge, Path: path})
		}
		return rows
	})
	return bus.PageOf(rows, func(p subjects.EdgePath) string { return p.Edge + " " + p.To }, req), nil
}
