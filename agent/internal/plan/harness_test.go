package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// The components of the tests' definitions. Each has the image of its revision, unless it is pinned with "#".
var kinds = map[string]spec.Component{
	"web":    {Routes: []spec.Route{{Port: 443, Mode: spec.ModeL7}}},
	"site":   {Routes: []spec.Route{{Port: 443, Mode: spec.ModeL7, Hostname: "example.com", Public: true}}},
	"db":     {Volumes: []string{"data:/data"}},
	"pg":     {Volumes: []string{"data:/data"}},
	"dns":    {Ports: []string{"53:53"}},
	"daemon": {Exec: []string{"/bin/daemon"}, Volumes: []string{"state:/state"}},
	"once":   {Restart: spec.RestartNo},
	"job":    {Restart: spec.RestartOnFailure},

	"app":     {},
	"migrate": {Once: true},
	"digest":  {Schedule: "0 3 * * *", Timezone: "UTC", Timeout: spec.Duration(48 * time.Hour)},
	"torrent": {Network: "component:app"},
}

// entry returns an entry with components such as "db#1 web", or with none a tombstone.
func entry(revision int, components string) subjects.ServiceEntry {
	e := subjects.ServiceEntry{Stamp: subjects.Stamp{Generation: uint64(revision)}, Service: "notes", Tombstone: components == ""}
	if e.Tombstone {
		return e
	}
	e.Revision, e.Zone, e.Images = revision, "svc.test", map[string]subjects.Image{}
	e.Definition = &spec.Service{Name: "notes"}
	for _, word := range strings.Fields(components) {
		name, image, pinned := strings.Cut(word, "#")
		if !pinned {
			image = fmt.Sprint(revision)
		}
		c := kinds[name]
		c.Name, c.Image = name, name+":"+image
		e.Definition.Components, e.Images[name] = append(e.Definition.Components, c), subjects.Image{ID: image}
	}
	if e.Definition.HasJobs() {
		e.Once, e.Jobs = fmt.Sprint("once", revision), new(subjects.JobDuty)
	}
	return e
}

// A node does the planner's actions on a list of instances.
type node struct {
	*Service
	t      *testing.T
	now    time.Time
	engine []runtime.Instance
	// failing has the actions that fail, as they print. Each fails once for each time that it is listed.
	failing []string
	// crashing has the ids of the instances that exit as they start.
	crashing []string
	runs     int // of jobs
}

// running returns a node on which revision 1 has some components in place.
func running(t *testing.T, components string) *node {
	n := &node{Service: NewService(Record{}), t: t, now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	if components != "" {
		n.accept(entry(1, components))
		n.run()
		n.TakeEvents()
	}
	return n
}

func (n *node) accept(e subjects.ServiceEntry) {
	r, err := n.Record().Accept(e)
	if err != nil {
		n.t.Fatal(err)
	}
	n.SetRecord(r)
}

// run does actions up to a Wait, and returns them.
func (n *node) run() string { return n.runTo(string(Wait)) }

// runTo does actions up to the first that starts with last, and returns them. One that failed is marked with "!".
func (n *node) runTo(last string) string {
	var trace []string
	for len(trace) < 50 {
		a := n.Next(n.now)
		n.Begin(a, n.now)
		result := n.do(a)
		n.Finish(a, result, n.now)
		trace = append(trace, a.String())
		if result.Err != nil {
			trace[len(trace)-1] += "!"
		}
		if a.Kind == Wait || strings.HasPrefix(a.String(), last) {
			break
		}
	}
	return strings.Join(trace, ", ")
}

func (n *node) do(a Action) Result {
	if i := slices.Index(n.failing, a.String()); i >= 0 {
		n.failing = slices.Delete(n.failing, i, i+1)
		if a.Kind == Look {
			n.CannotObserve(errors.New("no"))
		}
		return Result{Err: errors.New("no")}
	}
	switch a.Kind {
	case Start, Restart:
		s := a.Component.Spec(runtime.Owner{}, "", nil)
		if err := n.Place(a.Component, &s); err != nil {
			return Result{Err: err}
		}
		n.engine = slices.DeleteFunc(n.engine, func(i runtime.Instance) bool { return i.Hash == a.Component.Hash })
		started := n.now.Add(time.Nanosecond)
		if a.Instance != nil {
			started = latest(started, a.Instance.Started.Add(time.Nanosecond))
		}
		id := fmt.Sprint(a.Component.Name, a.Component.Workload.Revision)
		n.engine = append(n.engine, runtime.Instance{Marks: s.Marks, ID: id, Running: !slices.Contains(n.crashing, id), Started: started})
		n.look()
	case StartJob:
		n.runs++
		marks := a.Component.RunSpec(runtime.Owner{}, "", runtime.Run{ID: a.Run}).Marks
		n.engine = append(n.engine, runtime.Instance{Marks: marks, ID: fmt.Sprint("run", n.runs), Running: true, Started: n.now})
	case Sleep:
		n.now = a.Until
	case Look:
		n.look()
	case Stop:
		n.instance(a.Instance.ID).Running, n.instance(a.Instance.ID).Finished = false, n.now
	case Remove:
		n.engine = slices.DeleteFunc(n.engine, func(i runtime.Instance) bool { return i.ID == a.Instance.ID })
	case AwaitReady:
		return Result{Err: n.Lost(a)}
	case Watch:
		a.Instance.Judge(nil)
	case ReadLog:
		return Result{Log: []string{"last words"}}
	}
	return Result{}
}

func (n *node) look() { n.Observe(n.engine, 0, n.now) }

func (n *node) instance(id string) *runtime.Instance {
	return &n.engine[slices.IndexFunc(n.engine, func(i runtime.Instance) bool { return i.ID == id })]
}

func (n *node) exit(id string, code int) {
	n.instance(id).Running, n.instance(id).ExitCode, n.instance(id).Finished = false, code, n.now
	n.LookAgain()
}

func (n *node) sleep(d time.Duration) {
	n.now = n.now.Add(d)
	n.LookAgain()
}

func (n *node) restartAgent() { n.Service = NewService(n.Record()) }

func (n *node) answer() string {
	r := n.Record()
	applied, done, err := r.Answer(r.Entry.Stamp, n.Report(n.Targets(), nil), n.Stuck())
	switch {
	case !done:
		return "none"
	case err != nil:
		return err.Error()
	}
	return strings.Join(append([]string{"ok"}, applied.Warnings...), "; ")
}

// status prints where each route leads, and the state of each component.
func (n *node) status() string {
	var parts []string
	for _, t := range n.Targets() {
		if t.ForLAN {
			continue
		}
		to := "refuse"
		if t.Instance != nil {
			to = t.Instance.ID
		} else if t.AwaitInstance {
			to = "hold"
		}
		parts = append(parts, "-> "+to)
	}
	for _, i := range n.Report(n.Targets(), nil).Instances {
		parts = append(parts, strings.TrimSpace(i.Component+" "+i.State+" "+i.Reason))
	}
	return strings.Join(parts, "; ")
}

func (n *node) eventKinds() string {
	var all []string
	for _, e := range n.TakeEvents() {
		all = append(all, e.Kind)
	}
	return strings.Join(all, " ")
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("\ngot  %s\nwant %s", got, want)
	}
}
