package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/metacircular/mcp/master/internal/place"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// A Request is an operation on a service. It is either refused, which changes nothing, or becomes one Save.
type Request interface {
	String() string
	admit(View) (Save, error)
}

// ActionMove is that of a target which is the running revision on other nodes.
const ActionMove = "move"

// Deploy places and starts a definition, which has been checked.
type Deploy struct {
	subjects.DeployRequest
	Present Present
}

func (Deploy) String() string { return "deploy" }

func (d Deploy) admit(v View) (Save, error) {
	w, err := d.workload(v)
	if err != nil {
		return Save{}, err
	}
	if missing := v.state.MissingBundles(v.Name, d.Definition.FileDigests()); len(missing) > 0 {
		return Save{}, refusef("the master lacks the files with the digest %s; they must be sent first, as mcp deploy does", missing[0])
	}
	v.confirmed = d.Confirmed
	save, err := v.rollOutAnywhere("deploy", w, d.Present, d.Fresh)
	if err != nil {
		return Save{}, err
	}
	save.Record.Next.Vars = d.Vars
	save.Tell.Steps = slices.Concat(v.sharings(w, d.Present.Running), v.openings(w, d.Present.Running),
		v.callers(save.Record.Next.Workload, d.Present.Running))
	if d.Component != "" && w.Definition.Digest() != d.Definition.Digest() {
		detail := fmt.Sprintf("only %s is taken from the file; the rest of it differs from what is deployed", d.Component)
		save.Tell.Steps = append(save.Tell.Steps, subjects.Step{Name: "component", Status: subjects.StepWarning, Detail: detail})
	}
	return save, nil
}

func (d Deploy) workload(v View) (subjects.Workload, error) {
	w, err := d.Workload(v.Zone, d.Present.Running.Load(), d.Present.Last.Load())
	if err != nil {
		return w, err
	}
	return w, v.permit(w.Definition, d.Present.Last, d.Secrets...)
}

// Rollback deploys an earlier revision, by its recorded digests.
type Rollback struct {
	To       state.Revision
	SkipOnce bool
	Present  Present
}

func (r Rollback) String() string { return fmt.Sprint("rollback to ", r.To.Revision) }

func (r Rollback) admit(v View) (Save, error) {
	if err := v.permit(r.To.Definition, r.Present.Last); err != nil {
		return Save{}, err
	}
	w := subjects.Workload{Definition: r.To.Definition, Images: r.To.Images, Zone: v.Zone}.WithImageVolumes(r.To.ImageVolumes)
	if running := r.Present.Running; running != nil {
		w.Restarts = running.Restarts
		w = w.WithMaintenance(running.Maintenance)
	}
	step := subjects.Step{Name: "rollback", Status: subjects.StepOK, Detail: fmt.Sprintf("to revision %d", r.To.Revision)}
	if last := r.Present.Last; last != nil && w.ChangesImageOnData(last.Workload) {
		step.Status, step.Detail = subjects.StepWarning, step.Detail+"; its volumes stay as the later image left them"
	}
	if running := r.Present.Running; running == nil || len(running.Stopped) > 0 {
		step.Status, step.Detail = subjects.StepWarning, step.Detail+"; what was stopped is started"
	}
	save, err := v.rollOutAnywhere("rollback", w, r.Present, false)
	if err != nil {
		return Save{}, err
	}
	save.Record.Next.Vars, save.Record.Next.SkipsOnce = r.To.Vars, r.SkipOnce
	save.Tell.Steps = slices.Concat([]subjects.Step{step}, v.openings(w, r.Present.Running),
		v.callers(save.Record.Next.Workload, r.Present.Running))
	return save, nil
}

// Act starts, stops or restarts a service, or one of its components. A start also deploys again what was undeployed.
type Act struct {
	Action, Component string
	Present           Present
	// Fresh, for a start, does without data that is missing.
	Fresh bool
}

func (a Act) String() string { return strings.TrimSpace(a.Action + " " + a.Component) }

func (a Act) admit(v View) (Save, error) {
	running, last := a.Present.Running, a.Present.Last
	switch {
	case a.Present.Err != nil:
		return Save{}, a.Present.Err
	case last == nil:
		return Save{}, notFoundf("%s has never been deployed; run: mcp deploy %[1]s", v.Name)
	case running == nil && (a.Action != subjects.ActionStart || a.Component != ""):
		return Save{}, notFoundf("%s is not deployed; to bring back its last revision, run: mcp start %[1]s", v.Name)
	}
	action, fresh := a.Action, a.Fresh && a.Action == subjects.ActionStart
	if fresh { // an instance may still have the volume that is gone
		action = subjects.ActionRestart
	}
	w, err := last.After(action, a.Component)
	if err != nil {
		return Save{}, err
	}
	if running == nil {
		w = w.WithMaintenance(nil)
	}
	if running == nil || action == subjects.ActionRestart {
		w.Revision = 0
		return v.rollOutAnywhere(a.Action, w, a.Present, fresh)
	}
	if lost := v.lostData(); lost != nil && action == subjects.ActionStart && w.HasData() {
		return Save{}, lost
	}
	// This only records which components are stopped, and so needs no node to be there.
	save, err := v.enforce(v.newTarget(a.Action, w, running.Nodes))
	kind, done := subjects.EventServiceStarted, " was started"
	if a.Action == subjects.ActionStop {
		kind, done = subjects.EventServiceStopped, " was stopped"
	}
	save.Tell.Events = []subjects.Event{v.event(kind, path.Join(v.Name, a.Component)+done,
		map[string]string{"component": a.Component})}
	return save, err
}

// NewSecrets replaces the instances whose secrets have changed.
type NewSecrets struct{ Present Present }

func (NewSecrets) String() string { return "secret change" }

func (s NewSecrets) admit(v View) (Save, error) {
	running := s.Present.Running
	if running == nil {
		return Save{}, s.Present.Err
	}
	versions, missing := v.secretVersions(running.Definition)
	if missing != nil || maps.Equal(versions, running.Secrets) {
		return Save{}, s.Present.Err
	}
	w := running.Workload
	w.Revision = 0
	return v.rollOutAnywhere(s.String(), w, s.Present, false)
}

// Move runs the same revision on other nodes, in place of as many of Leaving as it can.
// A service that must stay where it is gives CodeUnsupported.
type Move struct{ Leaving []string }

func (m Move) String() string { return "move off " + strings.Join(m.Leaving, ",") }

func (m Move) admit(v View) (Save, error) {
	running := v.Record.Running()
	if running == nil {
		return Save{}, nil
	}
	leaving := slices.DeleteFunc(slices.Clone(m.Leaving), func(node string) bool { return !slices.Contains(running.Nodes, node) })
	if len(leaving) == 0 {
		return Save{}, nil
	}
	if reason, tied := v.TiedTo(leaving[0]); tied {
		return Save{}, subjects.Errorf(subjects.CodeUnsupported, "%s", reason)
	}
	nodes, err := v.admitElsewhere(running, leaving)
	if err != nil {
		return Save{}, refusef("%v", err)
	}
	next := v.newTarget(ActionMove, running.Workload, nodes)
	next.Unfit = running.Unfit
	return v.begin(v.draft(), next), nil
}

func (v View) admitElsewhere(running *state.Target, leaving []string) ([]string, error) {
	return v.admit(application{Workload: running.Workload, granted: true, unfit: running.Unfit,
		place: func(candidates []place.Node) ([]string, error) {
			return place.Replace(running.Definition, running.Nodes, leaving, candidates)
		}})
}

// avoidArch places the record's Next anew, away from an architecture.
type avoidArch struct{ arch string }

func (a avoidArch) String() string { return "a place that is not " + a.arch }

func (a avoidArch) admit(v View) (Save, error) {
	next := *v.Record.Next
	next.Unfit = append(slices.Clone(next.Unfit), a.arch)
	nodes, err := v.admit(application{
		Workload: next.Workload,
		granted:  true,
		unfit:    next.Unfit,
		place:    v.anywhere(next.Mounted()),
	})
	record := v.draft()
	next.Nodes, record.Next = nodes, &next
	return Save{Why: "place it on " + strings.Join(nodes, ","), Record: record}, err
}

// Undeploy removes a service's routes and instances. Its volumes and history stay.
type Undeploy struct {
	// stranded says that nobody asked for it: its last node was removed.
	stranded bool
}

func (Undeploy) String() string { return "undeploy" }

func (u Undeploy) admit(v View) (Save, error) {
	if v.Record.Name == "" && len(v.Held) == 0 && len(v.heldRoutes()) == 0 {
		return Save{}, notFoundf("there is no service %s; see mcp list", v.Name)
	}
	save := Save{Why: "it is undeployed", Record: v.draft(), begins: &change{kind: undeploying, admitted: true}}
	save.Record.Deployed, save.Record.Next, save.Record.Stranded = false, nil, u.stranded
	for _, node := range sortedKeys(v.Held) {
		if v.holdsData(node) {
			save.Record.DataNode = node
		}
	}
	if v.Record.Deployed || len(v.Held) > 0 {
		save.Tell.Events = []subjects.Event{v.event(subjects.EventServiceUndeployed, v.Name+" was undeployed", nil)}
	}
	return save, nil
}

// rollOutAnywhere admits a workload that an operator has chosen, and makes it the record's Next.
func (v View) rollOutAnywhere(action string, w subjects.Workload, now Present, fresh bool) (save Save, err error) {
	var unfit []string
	w = v.withSharedPorts(w)
	w.Images, unfit = v.withPushed(w)
	if w.Secrets, err = v.secretVersions(w.Definition); err != nil {
		return Save{}, err
	}
	var newData *subjects.Data
	placing := v
	if fresh && w.HasData() {
		placing, newData, err = v.beginAfresh()
	} else if w.HasData() {
		err = v.lostData()
	}
	if err != nil {
		return Save{}, err
	}
	nodes, err := placing.admit(application{Workload: w, unfit: unfit, place: placing.anywhere(w.Mounted())})
	if err != nil {
		return Save{}, err
	}
	// If the change fails, what comes back must be what ran, not what the record had.
	record, adopted := v.withHeld(now)
	next := v.newTarget(action, w, nodes)
	next.Unfit, next.NewData = unfit, newData
	save = v.begin(record, next)
	save.Archive = adopted
	return save, nil
}

// begin makes a target the record's Next. From this write on, a master finishes the rollout or undoes it.
func (v View) begin(record state.Service, next *state.Target) Save {
	record.Next, record.Tried = next, next.Secrets
	started := v.event(subjects.EventDeployStarted, next.Action+" of "+v.Name+" started", map[string]string{"action": next.Action})
	return Save{Why: "roll " + next.ID + " out to " + strings.Join(next.Nodes, ","), Record: record,
		Tell: Tell{Events: []subjects.Event{started}}, begins: &change{kind: rollingOut, target: next, admitted: true}}
}

// enforce makes a target current at once. There is no going back from it.
func (v View) enforce(t *state.Target) (Save, error) {
	running := v.Record.Running()
	granted := running != nil && running.Definition.Equal(t.Definition)
	if granted { // a held entry may have a port of its node that this store has given to another
		t.Workload = t.WithSharedPorts(running.SharedPorts)
	}
	if _, err := v.admit(application{Workload: t.Workload, granted: granted}); err != nil {
		return Save{}, err
	}
	record, revision := v.installed(v.draft(), *t)
	return Save{Why: "make " + t.ID + " current", Record: record, Archive: revision,
		begins: &change{kind: enforcing, target: record.Current, admitted: true}}, nil
}

func (v View) installed(record state.Service, t state.Target) (state.Service, *state.Revision) {
	t.Revision = record.Number(t.Workload)
	record.Current, record.Deployed, record.Stranded = &t, true, false
	if t.HasData() && (record.DataNode == "" || v.holdsData(t.Nodes[0])) {
		record.DataNode = t.Nodes[0]
	}
	return record, &state.Revision{Target: t}
}
