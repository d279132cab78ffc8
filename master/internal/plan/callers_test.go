package plan

import (
	"testing"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func TestTheFirstServiceKeepsANodesPort(t *testing.T) {
	for _, c := range []struct {
		name         string
		route        spec.Route
		wantNameOnly bool
	}{
		{"another's port", spec.Route{Mode: spec.ModeTCP, Port: 5432}, true},
		{"the port of every https route", spec.Route{Mode: spec.ModeTCP, Port: 443}, true},
		{"a free port", spec.Route{Mode: spec.ModeTCP, Port: 5433}, false},
		{"the same number for udp", spec.Route{Mode: spec.ModeUDP, Port: 5432}, false},
		{"a free port with from", spec.Route{Mode: spec.ModeTCP, Port: 5433, From: []string{"app"}}, true},
	} {
		s := newStage(t)
		s.addOther("a", spec.Component{Routes: []spec.Route{{Port: 5432, Mode: spec.ModeTCP}, {Port: 443, Mode: spec.ModeL7}}})
		s.given(s.deploy(routed(c.route)))
		running := s.view().Record.Running()
		if got := running.NodeRoute(running.Definition.Routes()[0]).NameOnly; got != c.wantNameOnly {
			t.Errorf("%s: being reached only by name is %v", c.name, got)
		}
	}
}

func TestADeploySaysWhoCanCall(t *testing.T) {
	s := newStage(t)
	s.addOther("a", spec.Component{Routes: []spec.Route{{Port: 5432, Mode: spec.ModeTCP}}})
	for _, c := range []struct {
		route          spec.Route
		status, detail string
	}{
		{spec.Route{Mode: spec.ModeTCP, Port: 5432}, subjects.StepOK, "notes.svc.test:5432 is only for services, since that port of the node is taken"},
		{spec.Route{From: []string{"other", "*", "shpo"}}, subjects.StepOK, "notes.svc.test:443 takes calls from shpo, which is not deployed yet"},
		{spec.Route{}, subjects.StepWarning, "notes.svc.test:443 has no from in this revision"},
	} {
		s.run(s.deploy(routed(c.route)), "")
		s.wantTold("route", c.status, c.detail)
	}
}

func TestAHeldEntryDoesNotBringBackAPortThatAnotherHasNow(t *testing.T) {
	s := newStage(t)
	route := spec.Route{Port: 5432, Mode: spec.ModeTCP}
	s.addOther("a", spec.Component{Routes: []spec.Route{route}})
	s.given(s.deploy(routed(route)))
	running := s.view().Record.Running()
	s.given(Adopt{Workload: running.WithSharedPorts(nil), Nodes: running.Nodes})
	if !s.view().Record.Running().NodeRoute(route).NameOnly {
		t.Error("both services have the port")
	}
}
