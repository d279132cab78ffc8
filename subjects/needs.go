package subjects

import (
	"reflect"
	"slices"
	"sync"

	"github.com/metacircular/mcp/subjects/spec"
)

// Needs names the features that something needs, and of whom. It is stored and sent with that thing, so that
// a program which does not know a field still learns that it may not go on without it.
type Needs struct {
	// Master has them all.
	Master []string `json:"master,omitempty"`
	// Node is for the nodes that run the service.
	Node []string `json:"node,omitempty"`
	// Edge is for the nodes that serve its public routes, or a manual route.
	Edge []string `json:"edge,omitempty"`
}

// NeedsOf returns what a request, workload, route or entry needs: by its fields, and by what it names itself.
// A tombstone needs nothing, nor does a value of any other type.
func NeedsOf(message any) Needs {
	_, needs := describeNeeds(message)
	return needs
}

// describeNeeds also returns what errors call the message.
func describeNeeds(message any) (what string, needs Needs) {
	switch m := message.(type) {
	case DeployRequest:
		what, needs = describeNeeds(Workload{Definition: m.Definition, Needs: m.Needs})
		if m.Fresh {
			needs.Master = union(needs.Master, []string{FeatureDataIdentity})
		}
		if len(m.Secrets) > 0 {
			needs.Master = union(needs.Master, []string{featureCompose})
		}
		return what, needs
	case ComponentRequest:
		if m.Fresh {
			return "--fresh", Needs{Master: []string{FeatureDataIdentity}}
		}
	case FileRequest:
		if m.Write && m.Folder {
			return "pushing a folder", Needs{Master: []string{FeatureFolders}, Node: []string{FeatureFolders}}
		}
	case MaintenanceRequest:
		return "mcp maintenance", Needs{Master: []string{featureMaintenance}}
	case ForwardRequest:
		return "mcp forward", Needs{Master: []string{featureForward}, Node: []string{featureForward}}
	case LogsRequest:
		if m.IsFiltered() {
			return "searching a log", Needs{Master: []string{featureLogFilters}, Node: []string{featureLogFilters}}
		}
	case ImageQuery:
		return "asking a registry", Needs{Master: []string{featureImageChecks}, Node: []string{featureImageChecks}}
	case VolumeFileRequest:
		return describeNeeds(m.FileRequest)
	case TakeRequest:
		return describeNeeds(m.Workload)
	case ServiceEntry:
		if !m.Tombstone {
			return describeNeeds(m.Workload)
		}
	case RouteEntry:
		if !m.Tombstone {
			return describeNeeds(m.Route)
		}
	case Workload:
		if m.Definition != nil {
			public := slices.ContainsFunc(m.Definition.Routes(), func(r spec.Route) bool { return r.Public })
			needs = m.Needs.withFieldsOf(m, public)
			if public && m.Guards() != "" { // its app believes headers that only such an edge keeps a client from setting
				needs.Edge = union(needs.Edge, []string{featureRules})
			}
			return m.Definition.Name, needs
		}
	case Route:
		needs = m.Needs.withFieldsOf(m, true)
		return "the route " + m.Label(), Needs{Master: needs.Master, Edge: union(needs.Edge, needs.Node)}
	}
	return "", Needs{}
}

func (n Needs) withFieldsOf(value any, public bool) Needs {
	n.collect(reflect.ValueOf(value), public)
	return n
}

// collect adds the features of the fields that are set. Edges need only those that bear on a public route.
func (n *Needs) collect(v reflect.Value, public bool) {
	switch v.Kind() {
	case reflect.Pointer:
		n.collect(v.Elem(), public)
	case reflect.Slice, reflect.Array, reflect.Map:
		if v.Type().Elem().Kind() == reflect.String {
			return
		}
		for _, element := range v.Seq2() {
			n.collect(element, public)
		}
	case reflect.Struct:
		if route, ok := reflect.TypeAssert[spec.Route](v); ok {
			public = route.Public
		}
		for i, name := range fieldNames(v.Type()) {
			if value := v.Field(i); name != "" && isSet(value) {
				n.addField(name, value, public)
				n.collect(value, public)
			}
		}
	}
}

var knownFields sync.Map // of reflect.Type to []string, since every entry of every sync is looked through

// fieldNames returns PACKAGE.TYPE.FIELD for each field of a struct, and "" for one that is not exported.
func fieldNames(t reflect.Type) []string {
	if names, ok := knownFields.Load(t); ok {
		return names.([]string)
	}
	names := make([]string, t.NumField())
	for i := range names {
		if field := t.Field(i); field.IsExported() {
			names[i] = t.String() + "." + field.Name
		}
	}
	knownFields.Store(t, names)
	return names
}

func isSet(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() > 0
	}
	return !v.IsZero()
}

func (n *Needs) addField(field string, value reflect.Value, public bool) {
	for _, f := range features {
		if !slices.Contains(f.fields, field) || f.when != nil && !f.when(value.Interface()) {
			continue
		}
		name := []string{f.name}
		n.Master = union(n.Master, name)
		if f.of&ofNode != 0 {
			n.Node = union(n.Node, name)
		}
		if f.of&ofEdge != 0 && public {
			n.Edge = union(n.Edge, name)
		}
	}
}

// union returns a new sorted list, which is nil if it is empty.
func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
