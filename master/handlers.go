package master

import (
	"log/slog"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/rollout"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/master/internal/view"
	"github.com/metacircular/mcp/subjects"
)

// muxes binds every call that the master answers to its handler.
func muxes(st *state.State, nodes *fleet.Fleet, coordinator *rollout.Coordinator, log *slog.Logger) []*bus.Mux {
	v := view.View{State: st, Fleet: nodes}

	api := bus.NewMux(subjects.ScopeAPI, log)
	bus.Handle(api, subjects.Deploy, coordinator.Deploy)
	bus.Handle(api, subjects.Undeploy, coordinator.Undeploy)
	bus.Handle(api, subjects.PS, v.PS)
	bus.Handle(api, subjects.Notices, v.Notices)
	bus.Handle(api, subjects.EdgeList, v.Edges)
	bus.Handle(api, subjects.NodeAdd, nodes.Add)
	bus.Handle(api, subjects.NodeList, v.Nodes)
	bus.Handle(api, subjects.NodeRemove, coordinator.RemoveNode)

	rpc := bus.NewMux(subjects.ScopeRPC, log)
	bus.Handle(rpc, subjects.Register, nodes.Register)
	bus.Handle(rpc, subjects.CertSign, nodes.SignCertificate)

	join := bus.NewMux(subjects.ScopeJoin, log)
	bus.Handle(join, subjects.Join, nodes.Join)

	return []*bus.Mux{rpc, join, api}
}
