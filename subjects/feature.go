package subjects

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/metacircular/mcp/subjects/spec"
)

// FeatureList says which features the master has, or with --direct the node. The first release does not know the call.
var FeatureList = Call[Empty, FeatureSet]{Scope: ScopeAPI, Verb: "feature.list", ReadOnly: true}

// features has a row for everything that a program could get wrong by ignoring it. A row is never changed once it is released.
var features = []feature{
	{name: FeatureDataIdentity},
	{name: FeatureImageVolumes, of: ofNode, fields: []string{"subjects.Workload.ImageVolumes"}},
	{name: FeatureOffsite, of: ofNode, fields: []string{"spec.Snapshot.Repository"}},
	{name: "snapshot-schedule", fields: []string{"spec.Snapshot.Schedule", "spec.Snapshot.Keep",
		"spec.Keep.Last", "spec.Keep.Hourly", "spec.Keep.Daily", "spec.Keep.Weekly", "spec.Keep.Monthly", "spec.Keep.Yearly"}},
	{name: "files", of: ofNode, fields: []string{"spec.Component.Files", "spec.Component.Contents"}},
	{name: FeatureJobs, of: ofNode, fields: []string{
		"spec.Component.Once", "spec.Component.Schedule", "spec.Component.Timezone", "spec.Component.Timeout"}},
	{name: "like", fields: []string{"spec.Component.Like"}},
	{name: FeatureFolders},
	{name: featureContainerKeys, of: ofNode, fields: []string{
		"spec.Component.Hostname", "spec.Component.Aliases", "spec.Component.Privileged", "spec.Component.Sysctls",
		"spec.Component.Ulimits", "spec.Component.Init", "spec.Component.PID", "spec.Component.IPC", "spec.Component.DNS",
		"spec.Component.Labels", "spec.Component.StopSignal", "spec.Health.StartPeriod", "spec.Health.Retries"}},
	{name: featureContainerKeys, of: ofNode, fields: []string{"spec.Component.Ports"}, when: func(ports any) bool {
		return slices.ContainsFunc(ports.([]string), func(port string) bool { return strings.Contains(port, "-") })
	}},
	{name: featureContainerKeys, of: ofNode, fields: []string{"spec.Component.Devices"}, when: func(devices any) bool {
		return slices.ContainsFunc(spec.Component{Devices: devices.([]string)}.DeviceList(), spec.Device.IsCDI)
	}},
	{name: featureContainerKeys, of: ofNode, fields: []string{"spec.Component.Network"}, when: func(network any) bool {
		return strings.HasPrefix(network.(string), spec.ComponentPrefix)
	}},
	{name: featureCompose, fields: []string{"spec.Service.AvoidEdges", "spec.Component.Build", "spec.ImageBuild.Context",
		"spec.ImageBuild.Dockerfile", "spec.ImageBuild.Target", "spec.ImageBuild.Platform", "spec.ImageBuild.Args"}},
	{name: featureCompose, of: ofNode, fields: []string{"spec.Health.Disable"}},
	{name: featureCompose, of: ofNode, fields: []string{"spec.Service.Secrets", "spec.Component.Secrets"}, when: func(uses any) bool {
		return slices.ContainsFunc(uses.([]string), func(use string) bool { return spec.SecretUse{Target: use}.IsPlaceholder() })
	}},
	{name: featureCompose, of: ofNode, fields: []string{"spec.Component.Files"}, when: func(files any) bool {
		return slices.ContainsFunc(spec.Component{Files: files.([]string)}.FileList(), func(f spec.File) bool { return f.Copied })
	}},
	{name: featureCompose, of: ofNode, fields: []string{"spec.Component.Volumes"}, when: func(volumes any) bool {
		return slices.ContainsFunc(spec.Component{Volumes: volumes.([]string)}.Mounts(), spec.Mount.Alone)
	}},
	{name: featureRules, of: ofNode | ofEdge, fields: []string{
		"spec.Route.Path", "spec.Route.Rules", "spec.Rules.StripPath", "spec.Rules.Allow", "spec.Rules.Headers",
		"spec.Rules.RateLimit", "spec.Rules.MaxBody", "spec.Rules.Compress", "spec.Rules.Auth",
		"spec.Auth.Basic", "spec.Auth.Forward", "spec.Auth.OIDC", "spec.Auth.Users", "spec.Auth.Groups", "spec.Auth.Except",
		"subjects.Route.Path", "subjects.Route.Rules", "subjects.Route.Secrets", "subjects.Route.Guards", "subjects.Route.Leaves"}},
	{name: featureRules, of: ofNode | ofEdge, fields: []string{"spec.Route.Hostname", "subjects.Route.Hostname"},
		when: func(name any) bool { return spec.IsWildcard(name.(string)) }},
	{name: featureRules, of: ofNode | ofEdge, fields: []string{"spec.Route.RedirectFrom"},
		when: func(names any) bool { return slices.ContainsFunc(names.([]string), spec.IsWildcard) }},
	{name: featureMaintenance, of: ofNode | ofEdge, fields: []string{
		"subjects.Workload.Maintenance", "subjects.Route.Maintenance", "subjects.Maintenance.Page"}},
	{name: featureCalls, of: ofNode, fields: []string{
		"spec.Route.From", "subjects.Route.From", "subjects.Route.NameOnly", "subjects.Workload.SharedPorts"}},
	{name: featureUDP, of: ofNode | ofEdge, fields: []string{"spec.Route.Mode", "subjects.Route.Mode"},
		when: func(mode any) bool { return mode == spec.ModeUDP }},
	{name: featureForward},
	{name: featureLogFilters},
	{name: "dashboard", of: ofEdge, fields: []string{"subjects.Backend.Master"}},
	{name: featureImageChecks, of: ofNode, fields: []string{"spec.Update.Auto"}},
}

const (
	featureContainerKeys = "container-keys"
	featureCompose       = "compose"
	featureRules         = "route-rules"
	featureMaintenance   = "maintenance"
	featureCalls         = "calls"
	featureUDP           = "udp"
	featureForward       = "forward"
	featureImageChecks   = "image-checks"
	featureLogFilters    = "log-filters"
)

// The features that a master asks a node for by name.
const (
	// FeatureDataIdentity is that of a node which marks and reports its copies, and runs a trial.
	FeatureDataIdentity = "data-identity"
	// FeatureImageVolumes is that of a node which reports an image's volumes, and keeps them.
	FeatureImageVolumes = "image-volumes"
	// FeatureOffsite is that of a node which takes snapshots to a repository, and restores them from it.
	FeatureOffsite = "offsite-snapshots"
	// FeatureJobs is that of a node which runs jobs, and fresh instances for mcp run.
	FeatureJobs = "jobs"
	// FeatureFolders is that of a node which takes a folder into a volume.
	FeatureFolders = "folders"
)

// A feature is a name for some fields of definitions and routes.
type feature struct {
	name string
	// of says who must have it beside the master, which stores every field and so must know them all.
	of party
	// fields are written PACKAGE.TYPE.FIELD. Setting any of them needs the feature.
	fields []string
	// when, if set, narrows that to some values, for a new meaning of an older field.
	when func(value any) bool
}

type party int

const (
	ofNode party = 1 << iota
	ofEdge
)

// A FeatureSet is what a program states of itself.
type FeatureSet struct {
	Version  string   `json:"version"`
	Features []string `json:"features,omitempty"`
}

// Features returns the names of the features that this program has.
func Features() []string {
	var names []string
	for _, f := range features {
		names = append(names, f.name)
	}
	return union(names)
}

// CheckFeatures refuses a workload that needs a feature which this program, one of its nodes or an edge lacks.
// The maps are by name. A node with no Registration has no features.
func CheckFeatures(w Workload, nodes, edges map[string]*Registration) error {
	what, needs := describeNeeds(w)
	errs := []error{CheckOwnFeatures(what, needs.Master)}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		errs = append(errs, checkNode(what, needs.Node, "node", name, nodes[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(edges)) {
		errs = append(errs, checkNode(what, needs.Edge, "edge", name, edges[name]))
	}
	return errors.Join(errs...)
}

// CheckMasterFeatures refuses a request that needs a feature which the master lacks.
func CheckMasterFeatures(request any, master FeatureSet) error {
	what, needs := describeNeeds(request)
	return refusal(what, needs.Master, master.Features, "the master", "run: mcp node upgrade --all")
}

// CheckNodeFeatures refuses a message for a node that needs a feature which the node lacks.
func CheckNodeFeatures(message any, node string, reg *Registration) error {
	what, needs := describeNeeds(message)
	switch message.(type) {
	case Route, RouteEntry:
		return checkNode(what, needs.Edge, "node", node, reg)
	case DeployRequest: // with --direct, the node stands in for the master
		return checkNode(what, needs.Master, "node", node, reg)
	}
	return checkNode(what, needs.Node, "node", node, reg)
}

// CheckOwnFeatures refuses something that was stored or received, if it needs a feature which this program lacks.
func CheckOwnFeatures(what string, needed []string) error {
	return refusal(what, needed, Features(), "this version of mcp", "install a newer one")
}

func checkNode(what string, needed []string, role, name string, reg *Registration) error {
	var stated []string
	if reg != nil {
		stated = reg.Features
	}
	return refusal(what, needed, stated, "the "+role+" "+name, "run: mcp node upgrade "+name)
}

func refusal(what string, needed, stated []string, who, advice string) error {
	missing := slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return slices.Contains(stated, name) })
	if len(missing) == 0 {
		return nil
	}
	noun := "feature"
	if len(missing) > 1 {
		noun = "features"
	}
	return Errorf(CodeUnsupported, "%s needs the %s %s, which %s lacks; %s", what, noun, strings.Join(missing, ", "), who, advice)
}

// For returns the entry as a node may have it: a tombstone if the node lacks a feature that it needs,
// since an older form that the node still runs may be open to all.
func (e ServiceEntry) For(reg *Registration) ServiceEntry {
	if CheckNodeFeatures(e, "", reg) == nil {
		return e
	}
	return ServiceEntry{Stamp: e.withheld(), Service: e.Service, Tombstone: true}
}

// For returns the entry as a node may have it: a tombstone if the node lacks a feature that it needs.
func (e RouteEntry) For(reg *Registration) RouteEntry {
	if CheckNodeFeatures(e, "", reg) == nil {
		return e
	}
	route := Route{Hostname: e.Hostname, Port: e.Port, Mode: e.Mode, Path: e.Path, Service: e.Service}
	return RouteEntry{Stamp: e.withheld(), Tombstone: true, Route: route}
}

// CanBeNamedTo reports whether a node may hear of the route at all. One that knows no paths, or no udp,
// would take even the route's tombstone for another's.
func (r Route) CanBeNamedTo(reg *Registration) bool {
	if r.Mode == spec.ModeUDP {
		return reg != nil && slices.Contains(reg.Features, featureUDP)
	}
	isPlain := r.Path == "" && !spec.IsWildcard(r.Hostname)
	return isPlain || reg != nil && slices.Contains(reg.Features, featureRules)
}

// withheld returns the stamp of the tombstone that stands in for an entry. It is one generation ahead, so that an agent of
// any version takes it even over the entry itself. An agent that has the feature lets the entry replace it again.
func (s Stamp) withheld() Stamp {
	s.Generation++
	s.Change += "-withheld"
	return s
}
