package fleet

import (
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Held returns the nodes that hold an entry for a service, with what they observe.
func (f *Fleet) Held(service string) map[string]subjects.Observation {
	f.mu.Lock()
	nodes := slices.Clone(f.reporters[service])
	f.mu.Unlock()
	held := map[string]subjects.Observation{}
	for _, node := range nodes {
		if o, ok := f.Presence(node).Services[service]; ok && f.state.IsHeld(node, o.Head) {
			held[node] = o
		}
	}
	return held
}

// LogKeepers returns the nodes that have reported logs of a service's removed instances.
func (f *Fleet) LogKeepers(service string) []string {
	f.mu.Lock()
	nodes := slices.Sorted(slices.Values(f.reporters[service]))
	f.mu.Unlock()
	return slices.DeleteFunc(nodes, func(node string) bool { return !f.Presence(node).Services[service].KeptLogs })
}

// noteReporter follows a change to the services that a node reports.
func (f *Fleet) noteReporter(node string, before, now map[string]subjects.Observation) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name := range before {
		f.reporters[name] = slices.DeleteFunc(f.reporters[name], func(n string) bool { return n == node })
		if len(f.reporters[name]) == 0 {
			delete(f.reporters, name)
		}
	}
	for name := range now {
		f.reporters[name] = append(f.reporters[name], node)
	}
}

// Hosts returns the nodes that run a service or are about to: by the record, or by what they hold.
func (f *Fleet) Hosts(service string) []string {
	record, _ := f.state.Services.Get(service)
	return Hosts(record, f.Held(service))
}

// Hosts is Fleet.Hosts for a record and what is held of it.
func Hosts(record state.Service, held map[string]subjects.Observation) []string {
	var nodes []string
	for _, t := range record.Targets() {
		nodes = append(nodes, t.Nodes...)
	}
	for node, o := range held {
		nodes = append(nodes, node)
		if o.Tombstone {
			nodes = slices.DeleteFunc(nodes, func(n string) bool { return n == node })
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
