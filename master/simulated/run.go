package simulated

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const operator = "admin"

// A Request is an operator's command. Action is deploy, update, rollback, start, stop, restart, undeploy, drain, migrate,
// restore, migrate back, restore back, maintenance on or maintenance off.
type Request struct {
	Action     string
	Definition *spec.Service
	// Node is the one to drain, or to migrate to.
	Node                string
	SourceIsDead, Fresh bool
	// Images are what an update brings to the Revision.
	Images   map[string]subjects.Image
	Revision int
}

// A Call is a question to a node. One of the fields after Node is set.
type Call struct {
	ID            int
	Service, Node string

	Entry *subjects.ServiceEntry
	Route *subjects.RouteEntry
	Pull  *subjects.PullRequest
	Undo  *subjects.UndoRequest
	Work  *subjects.WorkRequest
	// For a receive, the data is a Snapshot's, or what the node From gives for Send.
	Snapshot, From string
	Send           *subjects.WorkRequest
}

// A Reply answers a Call.
type Reply struct {
	Err     error
	Applied subjects.Applied
	Image   subjects.Image
}

// A Progress is what one Step did.
type Progress struct {
	// Step is nil if the run is waiting.
	Step  fmt.Stringer
	Calls []Call
	// Done says that the run has ended, with Err.
	Done bool
	Err  error
}

type run struct {
	*plan.Run
	first plan.Step
	// step is under way until its calls have been answered, or until its time is up.
	step   plan.Step
	calls  []Call
	answer plan.Answer
	until  time.Time
}

// Busy reports whether a service has a run.
func (m *Master) Busy(service string) bool { return m.runs[service] != nil }

// Ask begins a run for a request, unless the service is busy or has to catch up first.
func (m *Master) Ask(service string, req Request, now time.Time) bool {
	v := m.planner.View(service, now)
	if m.Busy(service) || plan.MustCatchUp(v) {
		return false
	}
	r := &run{Run: plan.NewRun(service, operator)}
	r.first = r.Ask(m.request(v, req))
	m.runs[service] = r
	return true
}

func (m *Master) request(v plan.View, req Request) plan.Request {
	var held subjects.Workload
	var unread error
	if holder, ok := v.Holder(); ok {
		held, unread = m.Get(holder, v.Name)
	}
	present := v.Present(operator, held, unread)
	switch req.Action {
	case "deploy":
		return plan.Deploy{DeployRequest: subjects.DeployRequest{Definition: req.Definition, Fresh: req.Fresh}, Present: present}
	case "rollback":
		history, err := m.state.History(context.Background(), v.Record)
		must(err)
		to, err := v.ChooseRevision(history, 0, present.Held)
		if err != nil {
			return plan.Move{} // which does nothing
		}
		return plan.Rollback{To: to, Present: present}
	case "update":
		return plan.Update{From: req.Revision, Images: req.Images}
	case "undeploy":
		return plan.Undeploy{}
	case "maintenance on", "maintenance off":
		return plan.Maintain{MaintenanceRequest: subjects.MaintenanceRequest{On: req.Action == "maintenance on"}, Present: present}
	case "drain":
		return plan.Evacuate{Node: req.Node, Data: true}
	case "migrate":
		return plan.Migrate{MigrateRequest: subjects.MigrateRequest{To: req.Node, Force: true, SourceIsDead: req.SourceIsDead}}
	case "restore":
		return plan.Restore{}
	case "migrate back", "restore back":
		return plan.GoBack{GoBackRequest: subjects.GoBackRequest{Restore: req.Action == "restore back"}}
	}
	return plan.Act{Action: req.Action, Present: present, Fresh: req.Fresh}
}

// Tend begins a run that nobody asked for, if a service has work or is on a node that is lost. It reports whether it did.
func (m *Master) Tend(service string, now time.Time) bool {
	if m.Busy(service) {
		return false
	}
	v, r := m.planner.View(service, now), &run{Run: plan.NewRun(service, subjects.Master)}
	if !plan.HasWork(v) {
		leaving := m.nodesToLeave(v, now)
		if len(leaving) == 0 {
			return false
		}
		r.first = r.Ask(plan.Move{Leaving: leaving})
	}
	m.runs[service] = r
	return true
}

func (m *Master) nodesToLeave(v plan.View, now time.Time) (leaving []string) {
	running := v.Record.Running()
	if running == nil || running.Wanted() == subjects.WantedStopped {
		return nil
	}
	for _, node := range running.Nodes {
		if m.nodes[node].Status != subjects.NodeUnhealthy {
			continue
		}
		_, tied := v.TiedTo(node)
		_, mayServe := m.planner.MayStillServe(node, m.healing, now)
		if !tied && !mayServe {
			leaving = append(leaving, node)
		}
	}
	return leaving
}

// Step does the next step of a service's run, or goes on with the one that is under way.
func (m *Master) Step(service string, now time.Time) Progress {
	r := m.runs[service]
	if r == nil || len(r.calls) > 0 {
		return Progress{}
	}
	switch s := r.step.(type) {
	case plan.Wait:
		if now.Before(r.until) && !m.Connected(s.Node) {
			return Progress{}
		}
	case plan.Assign:
		if s.Patient && subjects.CodeOf(r.answer.Err) == subjects.CodeUnreachable && now.Before(r.until) {
			return m.begin(service, r, s, now)
		}
	}
	if r.step != nil {
		r.Note(r.step, r.answer)
	}
	step := r.first
	if step == nil {
		step = plan.Next(m.planner.View(service, now), r.Run)
	}
	r.first, r.until = nil, now.Add(plan.ReturnWindow)
	return m.begin(service, r, step, now)
}

// begin does a step's writes, and returns its calls.
func (m *Master) begin(service string, r *run, step plan.Step, now time.Time) Progress {
	r.step, r.answer = step, plan.Answer{}
	call := func(c Call) {
		m.calls++
		c.ID, c.Service = m.calls, service
		r.calls = append(r.calls, c)
	}
	switch s := step.(type) {
	case plan.Done:
		delete(m.runs, service)
		return Progress{Step: step, Done: true, Err: s.Err}
	case plan.Admit:
		r.answer.Err = m.admit(service, r, s, now)
	case plan.Save:
		must(m.state.SaveService(context.Background(), s.Record, s.Archive))
	case plan.Wait:
		r.until = now.Add(s.Limit)
	case plan.Assign:
		entry, err := m.state.Assign(service, s.Node, s.Target, m.planner.View(service, now).JobDuty(s), m.nodes[s.Node].Services[service].Stamp)
		r.answer.Err = err
		if err == nil {
			call(Call{Node: s.Node, Entry: &entry})
		}
	case plan.SetRoute:
		entry, nodes := m.storeRoute(s)
		for _, node := range nodes {
			call(Call{Node: node, Route: &entry})
		}
	case plan.Pull:
		call(Call{Node: s.Node, Pull: &s.Request})
	case plan.Work:
		call(Call{Node: s.Node, Work: new(m.planner.View(service, now).WorkRequest(s.Kind))})
	case plan.Undo:
		call(Call{Node: s.Node, Undo: &subjects.UndoRequest{Service: service, Incoming: s.Incoming}})
	case plan.Copy:
		call(copyCall(m.planner.View(service, now), s))
	}
	return Progress{Step: step, Calls: slices.Clone(r.calls)}
}

func (m *Master) admit(service string, r *run, s plan.Admit, now time.Time) (refusal error) {
	save, refusal := r.Admission(m.planner.View(service, now), s)
	if refusal == nil && !save.IsEmpty() {
		must(m.state.SaveService(context.Background(), save.Record, save.Archive))
		r.Note(save, plan.Answer{})
	}
	return refusal
}

func (m *Master) storeRoute(s plan.SetRoute) (subjects.RouteEntry, []string) {
	if s.Remove {
		entry, nodes, err := m.state.RemoveRoute(s.Route)
		must(err)
		return entry, nodes
	}
	entry, err := m.state.PutRoute(s.Route)
	must(err)
	return entry, m.state.ServersOf(s.Route)
}

func copyCall(v plan.View, s plan.Copy) Call {
	t := v.Record.Transfer
	call := Call{Node: t.To, Work: new(v.WorkRequest(subjects.WorkReceive))}
	if s.Snapshot != nil {
		call.Snapshot = s.Snapshot.ID
	} else {
		call.From, call.Send = t.From, new(v.WorkRequest(subjects.WorkSend))
	}
	return call
}

// Awaits reports whether the master still waits for the reply to a call.
func (m *Master) Awaits(call Call) bool {
	r := m.runs[call.Service]
	return r != nil && slices.ContainsFunc(r.calls, func(c Call) bool { return c.ID == call.ID })
}

// Reply answers a call. One that is no longer awaited is dropped, as the bus does.
func (m *Master) Reply(call Call, reply Reply) {
	if !m.Awaits(call) {
		return
	}
	r := m.runs[call.Service]
	r.calls = slices.DeleteFunc(r.calls, func(c Call) bool { return c.ID == call.ID })
	if call.Route != nil {
		r.answer.Edges = append(r.answer.Edges, plan.EdgeAnswer{Node: call.Node, Route: call.Route.Key(), Err: reply.Err})
		return
	}
	r.answer = plan.Answer{Err: reply.Err, Applied: reply.Applied, Pulled: subjects.PullReply{Image: reply.Image}}
}
