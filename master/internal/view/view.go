// Package view answers operators' questions by laying what nodes observe beside
// what the store wants. It changes nothing, and reports as running only what an
// agent saw running.
package view

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// A View reads one cluster.
type View struct {
	State   *state.State
	Fleet   *fleet.Fleet
	Planner *plan.Fleet
	// Waiting tell of services whose nodes are lost, and of data and snapshots that are missing.
	Waiting []func() []subjects.Notice
}

// Nodes lists the nodes, with those that the configuration expects.
func (v View) Nodes(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Node], error) {
	v.Fleet.AwaitReports(ctx)
	services := map[string]int{}
	for _, s := range v.State.Services.All() {
		if running := s.Running(); running != nil {
			for _, node := range running.Nodes {
				services[node]++
			}
		}
	}
	inUse := map[string]string{}
	for _, n := range v.State.Nodes.All() {
		if p := v.Fleet.Presence(n.Name); n.Edge && p.Connected() {
			maps.Copy(inUse, p.Heartbeat.Fallbacks)
		}
	}
	var rows []subjects.Node
	for _, n := range v.State.Nodes.All() {
		row := nodeRow(n, v.Fleet.Presence(n.Name))
		if slices.Contains(row.Addresses, inUse[n.Name]) {
			row.Address = inUse[n.Name]
		}
		row.Services = services[n.Name]
		rows = append(rows, row)
	}
	for _, k := range v.Fleet.Known() {
		if _, added := v.State.Nodes.Get(k.Name); !added {
			rows = append(rows, subjects.Node{
				Name:      k.Name,
				Role:      k.Role,
				Edge:      k.Role == subjects.RoleEdge,
				Address:   first(k.Addresses),
				Addresses: k.Addresses,
				Status:    subjects.NodeUnknown,
				Reason:    "it is in the master's [[nodes]]; get its token with: mcp node add " + k.Name,
			})
		}
	}
	return bus.PageOf(rows, func(n subjects.Node) string { return n.Name }, req), nil
}

func nodeRow(n state.Node, p fleet.Presence) subjects.Node {
	row := subjects.Node{
		Name:          n.Name,
		Role:          n.Role,
		Edge:          n.Edge,
		Cordoned:      n.Cordoned,
		Address:       first(n.Addresses()),
		Addresses:     n.Addresses(),
		Status:        p.Status,
		Reason:        p.Reason,
		Containers:    p.Heartbeat.Containers,
		Usage:         p.Heartbeat.Usage,
		LastHeartbeat: timeOrNil(p.Heard),
	}
	row.Warnings = p.Heartbeat.Warnings
	if !p.Heartbeat.Time.IsZero() {
		row.ClockOffset = p.Heartbeat.Time.Sub(p.Heard).Round(time.Millisecond).Seconds()
	}
	if !p.Heartbeat.Started.IsZero() {
		row.AgentStarted = p.Heard.Add(p.Heartbeat.Started.Sub(p.Heartbeat.Time)).Round(time.Second).UTC()
	}
	if reg := n.Registration; reg != nil {
		row.Arch, row.Version, row.Via, row.Runtime = reg.Arch, reg.Version, reg.Via, reg.Engine
		if reg.Engine == "" && reg.Exec {
			row.Runtime = "process"
		}
	}
	if n.Token != nil {
		row.Reason = "it has not used its join token"
		if time.Now().After(n.Token.Expires) {
			row.Reason = "its join token has expired; get a new one with: mcp node add " + n.Name
		}
	}
	if p.Services != nil { // the report is never older than the heartbeat's count
		row.Containers = 0
		for _, o := range p.Services {
			row.Containers += o.Running()
		}
	}
	return row
}

func first(addresses []string) string {
	if len(addresses) == 0 {
		return ""
	}
	return addresses[0]
}

func timeOrNil(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}
