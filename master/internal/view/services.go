package view

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// List lists the services that are recorded or held.
func (v View) List(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Service], error) {
	v.Fleet.AwaitReports(ctx)
	return bus.PageOf(v.Services(), func(s subjects.Service) string { return s.Name }, req), nil
}

// Services is all of List.
func (v View) Services() []subjects.Service {
	instances, held := map[string][]subjects.Instance{}, map[string]bool{}
	for _, i := range v.instances(v.postings()) {
		instances[i.Service] = append(instances[i.Service], i)
	}
	for _, n := range v.notices() {
		held[n.Service] = held[n.Service] || n.Kind == subjects.NoticeHeld
	}
	var rows []subjects.Service
	for _, record := range v.State.Services.All() {
		rows = append(rows, serviceRow(record, instances[record.Name], held[record.Name]))
		delete(instances, record.Name)
	}
	for name, some := range instances {
		rows = append(rows, serviceRow(state.Service{Name: name}, some, true))
	}
	for i := range rows {
		v.addSnapshots(&rows[i])
	}
	return rows
}

func (v View) addSnapshots(row *subjects.Service) {
	for _, snapshot := range v.State.SnapshotsOf(row.Name) {
		if !snapshot.Forked {
			row.Snapshot = &snapshot.Time
		}
	}
	if row.Volumes {
		record, _ := v.State.Services.Get(row.Name)
		row.Offsite = v.State.OffsiteCopy(record)
	}
}

// worstFirst orders the states by how much they need the operator.
var worstFirst = []string{subjects.StateUnreachable, subjects.StateUnknown, subjects.StateUnhealthy, subjects.StatePending,
	subjects.StateStopped, subjects.StateRunning}

func serviceRow(record state.Service, instances []subjects.Instance, held bool) subjects.Service {
	row := subjects.Service{Name: record.Name, Instances: len(instances), Held: held, Nodes: []string{}}
	row.Wanted = cmp.Or(record.Next, record.Running()).Load().Wanted()
	if t := record.Current; t != nil {
		row.Revision, row.Digest, row.Comment = t.Revision, t.Definition.Digest(), t.Definition.Comment
		for _, r := range t.Definition.Routes() {
			if r.Public && r.Hostname != "" && !slices.Contains(row.Hostnames, r.Hostname) {
				row.Hostnames = append(row.Hostnames, r.Hostname)
			}
		}
		if record.Deployed && len(t.Definition.Lasting()) == 0 { // it has no instances to tell
			row.Nodes = slices.Clone(t.Nodes)
		}
		row.Volumes, row.Maintenance = t.HasData(), record.Deployed && t.Maintenance != nil
		row.Data = row.Volumes && t.Definition.Snapshot.Method != spec.MethodNone
	}
	for _, i := range instances {
		if i.State == subjects.StateRunning {
			row.Running++
		}
		if isWorse(i.State, row.Observed) {
			row.Observed, row.Reason = i.State, reasonOf(i)
		}
		if !slices.Contains(row.Nodes, i.Node) {
			row.Nodes = append(row.Nodes, i.Node)
		}
	}
	if len(row.Nodes) > 1 {
		row.ByNode = statesByNode(instances)
	}
	return row
}

func isWorse(state, than string) bool {
	return than == "" || slices.Index(worstFirst, state) < slices.Index(worstFirst, than)
}

func reasonOf(i subjects.Instance) string {
	if i.State == subjects.StateRunning {
		return ""
	}
	return fmt.Sprintf("%s on %s: %.300s", i.Component, i.Node, cmp.Or(i.Reason, i.State))
}

func statesByNode(instances []subjects.Instance) map[string]string {
	states := map[string]string{}
	for _, i := range instances {
		if isWorse(i.State, states[i.Node]) {
			states[i.Node] = i.State
		}
	}
	return states
}

// Status tells all about one service but its definition.
func (v View) Status(ctx context.Context, req subjects.ServiceRequest) (s subjects.ServiceStatus, err error) {
	v.Fleet.AwaitReports(ctx)
	record, known := v.State.Services.Get(req.Service)
	held := len(v.Fleet.Held(req.Service)) > 0
	if !known && !held {
		return s, subjects.Errorf(subjects.CodeNotFound, "there is no service %.70s; see mcp list", req.Service)
	}
	record.Name = req.Service
	s.Instances = v.instances(slices.DeleteFunc(v.postings(), func(p posting) bool { return p.service != req.Service }))
	s.Service, s.DataNode = serviceRow(record, s.Instances, held), record.DataPlace().Node
	s.Placement, s.Drift, s.Routes = placement(record), v.drift(record, s.Instances), v.routes(ctx, req.Service)
	v.addSnapshots(&s.Service)
	if slices.ContainsFunc(record.Targets(), func(t *state.Target) bool { return t.Definition.HasJobs() }) {
		s.Jobs = v.jobsOf(record, v.Planner.LatestJobs()[req.Service])
	}
	if t := record.Transfer; t != nil {
		s.Change = fmt.Sprintf("its data is going from %s to %s: %s", t.From, t.To, t.Phase)
	}
	s.Copies = v.Planner.View(req.Service, time.Now()).OldCopies()
	if next := record.Next; next != nil {
		s.Change = fmt.Sprintf("%s by %s, since %s", next.Action, next.Actor, next.Time.Format(time.RFC3339))
		if next.Revision == 0 {
			s.Change += ": fetching images"
		}
	}
	last, _, err := v.State.Revision(ctx, req.Service, record.LastRevision)
	if why, _, _ := strings.Cut(last.Failure, "\n"); why != "" && (record.Current == nil || !record.Current.Time.After(last.Time)) {
		s.Failure = fmt.Sprintf("revision %d: %s", last.Revision, why) // the rest is its log, which is not for viewers
	}
	if err == nil {
		s.Events, err = v.State.Events(ctx, req.Service)
	}
	return s, err
}

func placement(record state.Service) string {
	t := cmp.Or(record.Running(), record.Next)
	if t == nil {
		return ""
	}
	why := "chosen by load"
	switch def := t.Mounted(); {
	case def.Node != "":
		why = "pinned"
	case def.HasData():
		why = "its data is there"
	case def.Tier == spec.TierCore:
		why = "tier core"
	}
	return fmt.Sprintf("%s (%s)", strings.Join(t.Nodes, ", "), why)
}

func (v View) drift(record state.Service, instances []subjects.Instance) []string {
	drift := []string{}
	for _, n := range v.notices() {
		if n.Service == record.Name {
			drift = append(drift, n.Message)
		}
	}
	running := record.Running()
	for _, i := range instances {
		if running == nil || record.Next != nil {
			break
		}
		wanted := subjects.StateRunning
		if slices.Contains(running.Stopped, i.Component) {
			wanted = subjects.StateStopped
		}
		if i.State != wanted {
			drift = append(drift, fmt.Sprintf("%s on %s is %s, and should be %s", i.Component, i.Node, i.State, wanted))
		} else if i.Revision != running.Revision {
			drift = append(drift, fmt.Sprintf("%s on %s has revision %d, and should have %d", i.Component, i.Node, i.Revision,
				running.Revision))
		}
	}
	return drift
}

// History lists a service's revisions, oldest first.
func (v View) History(ctx context.Context, req subjects.ServiceRequest) (page subjects.Page[subjects.Revision], err error) {
	record, known := v.State.Services.Get(req.Service)
	if !known {
		return page, subjects.Errorf(subjects.CodeNotFound, "there is no service %.70s; see mcp list", req.Service)
	}
	history, err := v.State.History(ctx, record)
	page.Items = []subjects.Revision{}
	user, _ := v.State.Users.Get(bus.Caller(ctx))
	seesDefinition := user.Role == subjects.RoleAdmin || slices.Contains(user.Services, req.Service)
	for _, r := range history {
		row := subjects.Revision{
			Revision: r.Revision,
			Time:     r.Time,
			Actor:    r.Actor,
			Action:   r.Action,
			Nodes:    r.Nodes,
			Images:   map[string]string{},
			Current:  record.Deployed && record.Current.Revision == r.Revision,
		}
		row.Failure, _, _ = strings.Cut(r.Failure, "\n") // the rest is its log, which is not for viewers
		if seesDefinition {
			row.Vars = r.Vars
		}
		for _, c := range r.Definition.Components {
			if !c.IsProcess() {
				row.Images[c.Name] = strings.TrimSuffix(c.Version()+"@", r.Images[c.Name].Short()+"@") + r.Images[c.Name].Short()
			}
		}
		page.Items = append(page.Items, row)
	}
	return page, err
}
