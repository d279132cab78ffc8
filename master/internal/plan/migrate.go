package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/metacircular/mcp/master/internal/place"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Restore puts a snapshot in place of a service's data: the one with an ID, or else the latest.
type Restore struct{ Snapshot string }

func (Restore) String() string { return "restore" }

func (r Restore) admit(v View) (Save, error) {
	if err := v.CheckData(); err != nil {
		return Save{}, err
	}
	snapshot, err := v.FindSnapshot(r.Snapshot)
	if err != nil {
		return Save{}, err
	}
	if v.wasRemoved(v.Record.DataNode) {
		return Save{}, v.lostData()
	}
	if err := v.checkCanFetch(v.Record.DataNode, snapshot); err != nil {
		return Save{}, err
	}
	// It stays where it is, with the names that it has, and so asks the fleet for nothing, unless it comes back into service.
	after := v.newTarget("restore", v.Record.Current.Workload, []string{v.Record.DataNode})
	if v.Record.Stranded {
		if after, err = v.admitOn(v.Record.DataNode); err != nil {
			return Save{}, refusef("cannot restore %s: %v", v.Name, err)
		}
		after.Action = "restore"
	}
	return v.beginTransfer(after, copyJob{snapshot: snapshot}), nil
}

// Migrate moves a service to another node, with its data.
type Migrate struct{ subjects.MigrateRequest }

func (m Migrate) String() string { return "migrate to " + m.To }

func (m Migrate) admit(v View) (Save, error) {
	if running := v.Record.Running(); running != nil && !running.HasData() && len(v.Held) == 0 {
		next, err := m.target(v, running.Nodes[0], false)
		if err != nil {
			return Save{}, err
		}
		next.Revision = 0
		return v.begin(v.draft(), next), nil
	}
	if err := v.CheckData(); err != nil {
		return Save{}, err
	}
	from, job := v.Record.DataNode, copyJob{force: m.Force}
	missing := v.missingData()
	switch {
	case missing != nil && !m.SourceIsDead:
		return Save{}, missing
	case missing != nil && from == m.To: // it has been rebuilt
		return Restore{m.Snapshot}.admit(v)
	}
	after, err := m.target(v, from, m.SourceIsDead)
	if err != nil {
		return Save{}, err
	}
	if m.SourceIsDead {
		if job.snapshot, err = v.FindSnapshot(m.Snapshot); err != nil {
			return Save{}, err
		}
		if err := v.checkCanFetch(m.To, job.snapshot); err != nil {
			return Save{}, err
		}
	}
	save := v.beginTransfer(after, job)
	detail := "now on " + m.To
	if missing == nil {
		detail += fmt.Sprintf("; the old data stays on %s until: mcp purge %s --node %[1]s", from, v.Name)
	}
	save.begins.lastSteps = append(save.begins.lastSteps, subjects.Step{Name: "migrate", Status: subjects.StepOK, Detail: detail})
	return save, nil
}

func (m Migrate) target(v View, from string, sourceIsDead bool) (*state.Target, error) {
	if err := v.checkMigration(v.Record.Current.Mounted(), from, m.To, sourceIsDead); err != nil {
		return nil, refusef("cannot migrate %s: %v", v.Name, err)
	}
	target, err := v.admitOn(m.To)
	if err != nil {
		return nil, refusef("cannot migrate %s: %v", v.Name, err)
	}
	return target, nil
}

// admitOn admits the current revision on a node.
func (v View) admitOn(node string) (*state.Target, error) {
	moved := movedTo(*v.Record.Current, node)
	if v.Record.Stranded { // another service may have taken a port of its node since
		shared := slices.Concat(moved.SharedPorts, v.withSharedPorts(moved.Workload).SharedPorts)
		slices.Sort(shared)
		moved.Workload = moved.WithSharedPorts(slices.Compact(shared))
	}
	nodes, err := v.admit(application{Workload: moved.Workload, granted: !v.Record.Stranded, unfit: moved.Unfit,
		place: func(candidates []place.Node) ([]string, error) {
			return place.Onto(node, "the target is "+node, moved.Definition, candidates)
		}})
	if err != nil {
		return nil, err
	}
	target := v.newTarget("migrate", moved.Workload, nodes)
	target.Unfit = moved.Unfit
	return target, nil
}

// Evacuate takes a service off a node that is drained. With Data it also takes one that has data, unless that is pinned.
type Evacuate struct {
	Node string
	Data bool
}

func (e Evacuate) String() string { return "evacuate " + e.Node }

func (e Evacuate) admit(v View) (Save, error) {
	running := v.Record.Running()
	if !e.Data || running == nil || !running.HasData() || running.Definition.Node != "" || running.Nodes[0] != e.Node {
		return Move{[]string{e.Node}}.admit(v)
	}
	nodes, err := v.admitElsewhere(running, running.Nodes)
	if err != nil {
		return Save{}, err
	}
	return Migrate{subjects.MigrateRequest{To: nodes[0]}}.admit(v)
}

// beginTransfer records a transfer of the service's data to where a target is. That also keeps the room for it there.
func (v View) beginTransfer(after *state.Target, job copyJob) Save {
	record := v.draft()
	t := state.Transfer{From: record.DataNode, To: after.Nodes[0], Phase: state.Copying, Before: record.Current,
		Volumes: after.Mounted().DataVolumes(), Data: v.newEpoch(record.Data.ID), Was: record.Data, Trial: v.trialOf(after)}
	c := change{kind: transferring, target: after, from: t.From, transfer: &job, admitted: true}
	if s := job.snapshot; s != nil {
		t.Volumes, t.Excludes, t.Restored, t.Data.ID = s.Volumes, s.Excludes, true, s.Data.ID
		t.Abandons = !v.isConnected(t.From)
		if len(s.Volumes) == 0 {
			t.Volumes, t.Excludes = after.Mounted().SnapshotVolumes(), after.Definition.Snapshot.Excludes
		}
		c.lastSteps = []subjects.Step{{Name: "restore", Status: subjects.StepOK, Detail: "from " + s.ID}}
	}
	record.Transfer = &t
	return Save{Why: "transfer its data from " + t.From + " to " + t.To, Record: record, begins: &c}
}

// trialOf returns a target with no way in but the node's proxy, which keeps that shut. It is nil if there can be none:
// what is on a shared network, or on the node's own at a port of its choice, can be reached as soon as it starts.
func (v View) trialOf(after *state.Target) *state.Target {
	runs := (v.Record.Deployed || v.Record.Stranded) && after.Wanted() != subjects.WantedStopped
	if !runs || !v.hasFeature(after.Nodes[0], subjects.FeatureDataIdentity) || slices.ContainsFunc(after.Definition.Components, isOpen) {
		return nil
	}
	trial := *after
	trial.ID, trial.Definition = after.ID+"-trial", after.Definition.Clone()
	for i := range trial.Definition.Components {
		trial.Definition.Components[i].Ports = nil
	}
	return &trial
}

func isOpen(c spec.Component) bool {
	if !c.IsProcess() {
		return c.Network == spec.NetworkHost || c.SharedNetwork() != ""
	}
	return len(c.Ports) > 0 || c.Health.TCP != 0 || c.Health.Port != 0 ||
		slices.ContainsFunc(c.Routes, func(r spec.Route) bool { return r.ContainerPort != 0 })
}

// CheckData refuses a service whose volumes the master cannot work on.
func (v View) CheckData() error {
	switch current := v.Record.Current; {
	case len(v.Held) > 0:
		return refusef("%s is held; first run: mcp adopt %[1]s", v.Name)
	case current == nil:
		return notFoundf("%s has never been deployed", v.Name)
	case !current.HasData():
		return refusef("%s has no writable volume, and no named one", v.Name)
	}
	return nil
}

// FindSnapshot returns the one with an ID, or else the latest of the service's own history.
func (v View) FindSnapshot(id string) (*subjects.Snapshot, error) {
	all := v.state.SnapshotsOf(v.Name)
	for _, s := range slices.Backward(all) {
		if id == "" && !s.Forked || s.ID == id {
			return &s, nil
		}
	}
	if id == "" && len(all) > 0 {
		return nil, refusef("every snapshot of %s is of a copy that it had left; choose one with --snapshot", v.Name)
	}
	return nil, notFoundf("%s has no snapshot %.70s; see mcp snapshot list", v.Name, cmp.Or(id, "at all"))
}

// checkCanFetch refuses a snapshot in a repository that a node could not read.
func (v View) checkCanFetch(node string, s *subjects.Snapshot) error {
	switch {
	case s.Repository == "":
	case !v.hasFeature(node, subjects.FeatureOffsite):
		return subjects.Errorf(subjects.CodeUnsupported, "the snapshot %s needs the feature %s, which the node %s lacks; "+
			"run: mcp node upgrade %[3]s", s.ID, subjects.FeatureOffsite, node)
	case v.reports.Presence(node).Heartbeat.NoRestic:
		return refusef("the snapshot %s is in a repository, and %s lacks restic; on Debian, run: sudo apt install restic", s.ID, node)
	}
	return nil
}

func (v View) checkMigration(def *spec.Service, from, to string, sourceIsDead bool) error {
	switch connected := v.isConnected(from); {
	case def.Tier == spec.TierCore:
		return errors.New("it is a core service")
	case def.ReplicaCount() > 1:
		return errors.New("it has replicas; see mcp node drain")
	case from == to:
		return errors.New("it is on " + to + " already")
	case v.Record.Current.Once != nil && !sourceIsDead:
		return errors.New("its components with once are not known to have succeeded; deploy it again first")
	case connected && sourceIsDead && v.missingData() == nil:
		return errors.New(from + " is not dead: it answers")
	case !connected && !sourceIsDead && def.HasData():
		return errors.New(from + " is unreachable; if it is gone for good, add --source-is-dead")
	}
	return v.checkUnshared(def.DataVolumes(), from, to)
}

// checkUnshared refuses volumes that another service on either node uses too.
func (v View) checkUnshared(volumes []string, from, to string) error {
	for _, other := range v.state.Services.All() {
		current := other.Current
		if other.Name == v.Name || current == nil || !slices.Contains(current.Nodes, from) && !slices.Contains(current.Nodes, to) {
			continue
		}
		for _, c := range current.Mounted().Components {
			for _, m := range c.Mounts() {
				if slices.ContainsFunc(volumes, func(source string) bool { return shares(source, m) }) {
					return fmt.Errorf("the service %s uses %s too", other.Name, m.Source)
				}
			}
		}
	}
	return nil
}

// shares reports whether another service's mount has some of a volume's files.
// One that only reads from above it, such as a monitor, does not depend on it.
func shares(source string, m spec.Mount) bool {
	inside := func(path, dir string) bool { return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/") }
	if m.IsHostPath() {
		return inside(m.Source, source) || inside(source, m.Source) && !m.ReadOnly()
	}
	return m.External() && m.Source == source
}
