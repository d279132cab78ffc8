package rollout

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/master/internal/place"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// admit checks a workload against the fleet, places it and records it as the
// service's Next. Until that write, nothing has changed.
func (ch *change) admit(action string, w subjects.Workload) error {
	ch.admitting.Lock()
	defer ch.admitting.Unlock()
	nodes, err := ch.plan(w)
	if err != nil {
		return err
	}
	return ch.begin(action, w, nodes)
}

// begin records a target as the service's Next.
func (ch *change) begin(action string, w subjects.Workload, nodes []string) error {
	next := &state.Target{ID: state.NewID(), Action: action, Actor: ch.actor, Time: time.Now().UTC(), Nodes: nodes, Workload: w}
	if err := ch.write(func(s *state.Service) { s.Next = next }); err != nil {
		return err
	}
	ch.emit(subjects.EventDeployStarted, "", fmt.Sprintf("%s of %s started", action, ch.name), map[string]string{"action": action})
	return nil
}

// plan returns the nodes for a workload, or why it is refused.
func (ch *change) plan(w subjects.Workload) ([]string, error) {
	if err := checkSupported(w.Definition); err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(ch.state.Services.All(), func(s state.Service) bool { return s.Name == ch.name })
	if err := checkNames(w.Definition, ch.cfg.Zone, ch.cfg.AllowedDomains); err != nil {
		return nil, subjects.Errorf(subjects.CodeRefused, "%v", err)
	}
	if err := checkOwners(w, others); err != nil {
		return nil, subjects.Errorf(subjects.CodeRefused, "%v", err)
	}
	nodes, err := place.Place(ch.placeRequest(w.Definition), ch.candidates(others))
	if err == nil {
		err = ch.checkEdges(w.Definition, nodes)
	}
	if err != nil {
		return nil, subjects.Errorf(subjects.CodeRefused, "cannot place %s: %v", ch.name, err)
	}
	return nodes, nil
}

func (ch *change) placeRequest(def *spec.Service) place.Request {
	record := ch.record()
	req := place.Request{Service: def, DataNode: record.DataNode}
	if running := record.Running(); running != nil {
		req.Current = running.Nodes
	}
	// What a node holds is newer than the record, so it decides where the service is.
	held := ch.fleet.Held(ch.name)
	maps.DeleteFunc(held, func(_ string, o subjects.Observation) bool { return o.Tombstone })
	if len(held) > 0 {
		req.Current = slices.Sorted(maps.Keys(held))
	}
	for _, node := range req.Current {
		if held[node].Data {
			req.DataNode = node
		}
	}
	return req
}

func (ch *change) candidates(others []state.Service) []place.Node {
	on := map[string][]*spec.Service{}
	for _, s := range others {
		counted := map[string]bool{}
		for _, t := range slices.Backward(s.Targets()) {
			for _, node := range t.Nodes {
				if !counted[node] {
					counted[node], on[node] = true, append(on[node], t.Definition)
				}
			}
		}
	}
	var nodes []place.Node
	for _, n := range ch.state.Nodes.All() {
		p := ch.fleet.Presence(n.Name)
		node := place.Node{Name: n.Name, Role: n.Role, Status: p.Status, Memory: p.Heartbeat.MemoryTotal, CPUs: p.Heartbeat.CPUs, Services: on[n.Name]}
		if reg := n.Registration; reg != nil {
			node.Containers, node.Exec = reg.Engine != "", reg.Exec
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func (ch *change) checkEdges(def *spec.Service, nodes []string) error {
	if !slices.ContainsFunc(def.Routes(), func(r spec.Route) bool { return r.Public }) {
		return nil
	}
	edges := ch.edgeNodes()
	if len(edges) == 0 {
		return fmt.Errorf("it has a public route and the fleet has no edge; add one with: mcp node add NAME --role edge (or --edge)")
	}
	for _, name := range nodes {
		if node, _ := ch.state.Nodes.Get(name); len(node.Addresses()) == 0 && !slices.Equal(edges, []string{name}) {
			return fmt.Errorf("edges cannot reach %s, which joined with no --address, and tunnels are not supported yet", name)
		}
	}
	return nil
}

// checkSupported refuses the keys that parse but that this version cannot honour.
func checkSupported(def *spec.Service) error {
	unsupported := map[string]bool{
		"replicas above 1": def.ReplicaCount() > 1,
		"secrets":          len(def.Secrets) > 0,
		"[build.images]":   len(def.Build.Images) > 0,
		"[snapshot]":       !reflect.ValueOf(def.Snapshot).IsZero(),
	}
	for _, c := range def.Components {
		unsupported["secrets"] = unsupported["secrets"] || len(c.Secrets) > 0
	}
	for _, r := range def.Routes() {
		unsupported[`mode = "tcp"`] = unsupported[`mode = "tcp"`] || r.Mode == spec.ModeTCP
		unsupported["redirect_from"] = unsupported["redirect_from"] || len(r.RedirectFrom) > 0
	}
	maps.DeleteFunc(unsupported, func(_ string, used bool) bool { return !used })
	if len(unsupported) == 0 {
		return nil
	}
	return subjects.Errorf(subjects.CodeUnsupported, "not supported yet: %s; nothing was changed", strings.Join(slices.Sorted(maps.Keys(unsupported)), ", "))
}
