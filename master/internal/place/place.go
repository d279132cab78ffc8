// Package place chooses the nodes for a service. It is a pure function of a
// snapshot of the fleet, and never chooses a node away from a service's data.
package place

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A Node is a candidate.
type Node struct {
	Name, Role, Status string
	Containers, Exec   bool // what it can run
	NoRestic           bool
	// WrongArch is its architecture, if the service has an image that is not for that.
	WrongArch string
	Cordoned  bool
	// Edge says that it has a public address.
	Edge   bool
	Memory uint64
	CPUs   int
	// Services counts the other services on it. Others returns them, given its name, which few placements need.
	Services int
	Others   func(node string) []*spec.Service

	// exposed is what the service would do on this edge that nobody has agreed to.
	exposed []string
}

// A Request is a service and its past.
type Request struct {
	Service *spec.Service
	// Current are the nodes that it is on now.
	Current []string
	// DataNode has its volumes, if it ever had any.
	DataNode string
	// Exposed has the exposures of its last revision, for each node that it was on.
	Exposed map[string][]string
	// Confirmed agrees to any others, on an edge that is the only node for services.
	Confirmed bool
}

// Place returns the nodes for a service, or why there are none.
func Place(req Request, nodes []Node) ([]string, error) {
	s, nodes := req.Service, slices.Clone(nodes)
	for i, n := range nodes { // a cordon keeps off only what is new to a node
		nodes[i].Cordoned = n.Cordoned && !slices.Contains(req.Current, n.Name) && n.Name != req.DataNode
	}
	if err := guardEdges(req, nodes); err != nil {
		return nil, err
	}
	switch {
	case s.HasData() && req.DataNode != "":
		return withData(req, nodes)
	case s.Node != "":
		return Onto(s.Node, "it is pinned to "+s.Node, s, nodes)
	}

	// A service stays where it is, unless its definition now rules that node out.
	var chosen []string
	fit, refusals := make([]*Node, 0, len(nodes)), map[string]int{}
	for i, n := range nodes {
		stays := slices.Contains(req.Current, n.Name) && unsuited(s, n) == ""
		if reason := refusal(s, n); reason == "" {
			fit = append(fit, &nodes[i])
		} else if stays && s.ReplicaCount() == 1 {
			return nil, fmt.Errorf("it is on %s, which %s; wait for that node, or pin the service to another", n.Name, reason)
		} else {
			refusals[reason]++
		}
	}
	if len(fit) < s.ReplicaCount() {
		return nil, tooFew(s.ReplicaCount(), len(fit), refusals)
	}
	away := func(n *Node) int {
		if slices.Contains(req.Current, n.Name) {
			return 0
		}
		return 1
	}
	exposes := len(s.Exposures()) > 0
	public := func(n *Node) int {
		if n.Edge && exposes {
			return 1
		}
		return 0
	}
	for range s.ReplicaCount() {
		best := slices.MinFunc(fit, func(a, b *Node) int {
			return cmp.Or(away(a)-away(b), public(a)-public(b), a.Services-b.Services, strings.Compare(a.Name, b.Name))
		})
		chosen, fit = append(chosen, best.Name), slices.DeleteFunc(fit, func(n *Node) bool { return n == best })
	}
	slices.Sort(chosen)
	return chosen, nil
}

// Replace returns a service's nodes with others in place of as many of leaving as can be.
func Replace(s *spec.Service, current, leaving []string, nodes []Node) ([]string, error) {
	one := *s
	one.Replicas, current = nil, slices.Clone(current)
	for i, old := range leaving {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return slices.Contains(current, n.Name) })
		found, err := Place(Request{Service: &one}, nodes)
		if err != nil && i == 0 {
			return nil, err
		} else if err == nil {
			current[slices.Index(current, old)] = found[0]
		}
	}
	slices.Sort(current)
	return current, nil
}

func withData(req Request, nodes []Node) ([]string, error) {
	s := req.Service
	if s.Node != "" && s.Node != req.DataNode {
		return nil, fmt.Errorf("its data is on %s, and on %s it would start empty; "+
			"to move it with its data, run: mcp migrate %s --to %[2]s", req.DataNode, s.Node, s.Name)
	}
	if !slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == req.DataNode }) {
		return nil, fmt.Errorf("its data is on %s, and there is no such node; see mcp node list, or for data that is lost, "+
			"mcp migrate --source-is-dead", req.DataNode)
	}
	return Onto(req.DataNode, "its data is on "+req.DataNode, s, nodes)
}

// Onto places a service on one node. because begins the error, and says why it must be that one.
func Onto(name, because string, s *spec.Service, nodes []Node) ([]string, error) {
	i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("%s, and there is no such node; see mcp node list, or add it with mcp node add %s", because, name)
	}
	if reason := refusal(s, nodes[i]); reason != "" {
		return nil, fmt.Errorf("%s, which %s", because, reason)
	}
	return []string{name}, nil
}

func tooFew(want, have int, refusals map[string]int) error {
	text := "no node can take it"
	if have > 0 {
		text = fmt.Sprintf("%d replicas need %d nodes and only %d can take it", want, want, have)
	}
	if len(refusals) == 0 {
		return fmt.Errorf("%s; add one with: mcp node add NAME --role worker", text)
	}
	var counts []string
	for _, reason := range slices.Sorted(maps.Keys(refusals)) {
		counts = append(counts, fmt.Sprintf("%d %s", refusals[reason], reason))
	}
	return fmt.Errorf("%s: %s", text, strings.Join(counts, "; "))
}

// refusal completes "the node ...", or is empty if the node can take the service.
func refusal(s *spec.Service, n Node) string {
	switch {
	case n.Cordoned:
		return "is cordoned"
	case n.Role == subjects.RoleEdge || n.Status == subjects.NodeHealthy:
		return cmp.Or(unsuited(s, n), full(s, n))
	case n.Status == subjects.NodeUnknown:
		return "is not connected"
	}
	return "is " + n.Status
}

// unsuited is for what a node is, and full for what is on it.
func unsuited(s *spec.Service, n Node) string {
	switch {
	case n.Role == subjects.RoleEdge:
		return "is an edge, for routes only"
	case len(n.exposed) > 0:
		return "has a public address, and there it would " + listed(n.exposed) + " (if you want that, name it as the service's node)"
	case n.WrongArch != "":
		return "is " + n.WrongArch + ", which an image is not made for"
	case n.NoRestic && s.Snapshot.Repository != "":
		return "lacks restic, for its snapshots (on Debian: sudo apt install restic)"
	case s.Tier == spec.TierCore && s.Node == "" && n.Role != subjects.RoleMaster:
		return `lacks the master role that tier = "core" needs`
	}
	for _, c := range s.Components {
		if c.IsProcess() && !n.Exec {
			return "does not allow plain processes (allow_exec in its agent's [runtime])"
		} else if !c.IsProcess() && !n.Containers {
			return "has no container engine"
		}
	}
	return ""
}

func full(s *spec.Service, n Node) string {
	var taken uint64
	var others []*spec.Service
	if memory(s) > 0 || hostPorts(s) != nil { // else they cannot be in its way
		others = n.Others(n.Name)
	}
	for _, other := range others {
		taken += memory(other)
		for _, p := range hostPorts(other) {
			if slices.ContainsFunc(hostPorts(s), p.Overlaps) {
				return fmt.Sprintf("has port %d/%s taken by %s", p.Host, p.Protocol, other.Name)
			}
		}
	}
	if memory(s) > 0 && n.Memory > 0 && taken+memory(s) > n.Memory {
		return "has too little memory for its limits"
	}
	if n.CPUs > 0 && slices.ContainsFunc(s.Components, func(c spec.Component) bool { return c.CPUs > float64(n.CPUs) }) {
		return "has fewer cores than cpus asks for"
	}
	return ""
}

func memory(s *spec.Service) (total uint64) {
	for _, c := range s.Components {
		total += uint64(c.Memory)
	}
	return total
}

func hostPorts(s *spec.Service) (ports []spec.HostPort) {
	for _, c := range s.Components {
		ports = append(ports, c.HostPorts()...)
	}
	return ports
}
