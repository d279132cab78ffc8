package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	master "github.com/metacircular/mcp/master/simulated"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const componentName, secretName, guardedPath = "app", "token", "/admin"

// A service is what its operator and its clients know of one.
type service struct {
	name     string
	hasData  bool
	replicas int

	// asked is the request that the operator is waiting for.
	asked *master.Request
	// mayBe has the images that it may be running: the last that was acknowledged, and those asked for since.
	// It is nil if any may be.
	mayBe       []string
	everStopped bool
	// isAhead says that nodes and edges may have more of it than the store, which has come from a backup.
	isAhead bool
	// mustStart says that it was undeployed only to end that.
	mustStart bool
	// nodes are those that the store had for it at the last step.
	nodes []string
	data
	jobs
}

// undeployed stands in mayBe for running nothing.
const undeployed = "nothing"

// operate has the operator give one command.
func (w *world) operate(s *service) {
	workers := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n.isEdge })
	worker := pick(w, workers)
	if w.chance(50) { // there is most to lose where there is data
		s = w.services[0]
	}
	record := w.master.Record(s.name)
	notice, _ := w.master.Attention(s.name, w.now)
	switch roll := w.random.IntN(100); {
	case notice != "" && roll < 70:
		w.bringDataBack(s, worker)
	case s.hasData && s.isAhead && !w.hasHeardAll() && record.DataNode == "":
		// The manual says to wait for every node. This store does not know that there is any data.
	case roll < 25 || record.Running == nil && roll < 75:
		w.ask(s, master.Request{Action: "deploy", Definition: w.define(s, worker)})
	case roll < 30 && record.Running != nil:
		w.update(s, record.Running)
	case roll < 45:
		w.ask(s, master.Request{Action: pick(w, []string{"rollback", "restart", "stop", "start", "start", "undeploy",
			"maintenance on", "maintenance off"})})
	case roll < 50:
		w.goBack(s, pick(w, []string{"migrate back", "restore back"}))
	case roll < 67:
		w.ask(s, master.Request{Action: "migrate", Node: worker.name})
	case roll < 77:
		w.ask(s, master.Request{Action: "restore"})
	case roll < 88:
		w.snapshot(s)
	case roll < 95:
		w.master.Cordon(worker.name, true)
		w.ask(s, master.Request{Action: "drain", Node: worker.name})
		w.stepMaster(s)
		w.master.Cordon(worker.name, false)
	default:
		w.master.SetSecret(secretName)
	}
}

// update moves the tag of a service's image, and has its schedule deploy that.
func (w *world) update(s *service, running *subjects.Workload) {
	moved := subjects.Image{ID: fmt.Sprintf("%s:%d", pick(w, []string{"good", "good", "broken", "deaf"}), w.nextSerial())}
	images := map[string]subjects.Image{}
	for _, c := range running.Definition.Components {
		images[c.Name] = moved
		if c.Once {
			s.migrated[moved.ID] = false
		}
	}
	w.ask(s, master.Request{Action: "update", Revision: running.Revision, Images: images})
}

// hasHeardAll reports whether every node is there. Only then does the operator give up data, as the manual says.
func (w *world) hasHeardAll() bool {
	return !slices.ContainsFunc(w.nodes, func(n *node) bool { return w.isCut(n) || !w.master.Connected(n.name) })
}

// bringDataBack gives one of the commands that mcp status names.
func (w *world) bringDataBack(s *service, worker *node) {
	if !w.hasHeardAll() {
		return
	}
	w.askAtOnce(s, pick(w, []master.Request{
		{Action: "restore"},
		{Action: "migrate", Node: worker.name, SourceIsDead: true},
		{Action: "migrate back"},
		{Action: "start", Fresh: true},
		{Action: "deploy", Definition: w.define(s, worker), Fresh: true},
	}))
}

func (w *world) goBack(s *service, action string) {
	if w.hasHeardAll() {
		w.askAtOnce(s, master.Request{Action: action})
	}
}

// askAtOnce has a request admitted before any node can go away.
func (w *world) askAtOnce(s *service, req master.Request) {
	for _, n := range w.nodes {
		w.hear(n)
	}
	if w.ask(s, req) {
		w.stepMaster(s)
	}
}

// mend is the operator after the faults, and reports whether a service needed that.
// What nodes hold is undeployed, which keeps its data.
func (w *world) mend(s *service) bool {
	notice, held := w.master.Attention(s.name, w.now)
	switch {
	case w.master.Busy(s.name) || !w.hasHeardAll():
	case s.isAhead || held:
		if w.ask(s, master.Request{Action: "undeploy"}) {
			s.isAhead, s.mayBe, s.mustStart = false, nil, true
		}
	case notice != "":
		w.bringDataBack(s, pick(w, w.nodes[2:]))
	case s.mustStart:
		s.mustStart = !w.ask(s, master.Request{Action: "start"})
	case w.master.Record(s.name).OwesOnce: // nothing runs a migration again unasked, and the failed deploy has said so
		w.ask(s, master.Request{Action: "deploy", Definition: w.define(s, pick(w, w.nodes[2:]))})
	default:
		return false
	}
	return true
}

// define returns a new revision. Some have an image that does not work.
func (w *world) define(s *service, worker *node) *spec.Service {
	kind := "good"
	if w.chance(30) {
		kind = pick(w, []string{"missing", "broken", "deaf", "faulty", "picky-" + worker.name, "picky-" + worker.name})
	}
	c := spec.Component{Name: componentName, Image: fmt.Sprintf("%s:%d", kind, w.nextSerial()),
		Health: spec.Health{StartTimeout: spec.Duration(5 * time.Second)},
		Routes: []spec.Route{{Hostname: s.name + ".example.com", Public: true}}}
	if w.chance(15) {
		c.Routes = append(c.Routes, pick(w, []spec.Route{{}, {Hostname: "www." + s.name + ".example.com", Public: true}}))
	}
	if w.chance(20) {
		c.Routes = append(c.Routes, spec.Route{Hostname: s.name + ".example.com", Path: guardedPath, Public: true,
			Rules: spec.Rules{Auth: &spec.Auth{Basic: secretName}}})
	}
	if w.chance(30) {
		c.Routes = append(c.Routes, spec.Route{Mode: spec.ModeTCP, Port: databasePort, ContainerPort: databasePort})
		c.Routes[0].Name = "web"
	}
	if w.chance(20) {
		c.Secrets = []string{"TOKEN=" + secretName}
	}
	if s.hasData {
		c.Volumes = []string{"data:/data"}
	}
	def := &spec.Service{Name: s.name, Components: []spec.Component{c}}
	w.addJobs(s, def)
	if s.replicas > 1 {
		def.Replicas = &s.replicas
	}
	if err := def.Check(); err != nil {
		panic(err)
	}
	return def
}

func (w *world) ask(s *service, req master.Request) bool {
	stranded := w.master.Record(s.name).Stranded
	if !w.master.Ask(s.name, req, w.now) {
		w.tend(s)
		return false
	}
	w.trace("operator: %s %s %s, fresh %t, from a snapshot %t", req.Action, s.name, req.Node, req.Fresh, req.SourceIsDead)
	w.wish(s, req)
	s.asked, s.everStopped = &req, s.everStopped || req.Action == "stop"
	switch {
	case s.mayBe == nil:
	case req.Action == "deploy":
		s.mayBe = append(s.mayBe, req.Definition.Component(componentName).Image)
	case req.Action == "update":
		s.mayBe = append(s.mayBe, req.Images[componentName].ID)
	case req.Action == "undeploy":
		s.mayBe = append(s.mayBe, undeployed)
	case req.Action == "rollback" || req.Action == "start" || stranded:
		s.mayBe = nil
	}
	return true
}

// conclude takes the master's answer to the operator.
func (w *world) conclude(s *service, err error) {
	req := s.asked
	if s.asked = nil; req == nil {
		return
	}
	if err != nil {
		w.counts["failed: "+req.Action]++
		return
	}
	w.counts["acknowledged: "+req.Action]++
	record := w.master.Record(s.name)
	image := imageOf(record.Running)
	if !s.isAhead { // else what a node holds may yet be adopted
		s.mayBe = []string{image}
	}
	switch {
	case req.Action == "deploy" && image != req.Definition.Component(componentName).Image:
		w.violate("the deploy of %s was acknowledged, and the store has %s", s.name, image)
	case req.Action == "update" && image != req.Images[componentName].ID:
		w.violate("the update of %s was acknowledged, and the store has %s", s.name, image)
	case strings.HasPrefix(req.Action, "maintenance") && (record.Running.Maintenance != nil) != (req.Action == "maintenance on"):
		w.violate("%s was acknowledged for %s, and the store has %v", req.Action, s.name, record.Running.Maintenance)
	case req.Action == "migrate" && record.Running != nil && !slices.Equal(record.Nodes, []string{req.Node}):
		w.violate("the migration of %s to %s was acknowledged, and the store has it on %v", s.name, req.Node, record.Nodes)
	}
}

func imageOf(w *subjects.Workload) string {
	if w == nil {
		return undeployed
	}
	return w.Images[componentName].ID
}
