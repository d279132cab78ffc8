package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const migration = `
	admit migrate to b
	pull web on b
	vacant on b
	copy while it runs
	save: the transfer is halted
	pause the route notes.example.com
	assign a tombstone to a
	copy what has changed
	tell copy ok
	swap on b
	assign t2-trial to b
	save: commit the transfer
	tell a where the data is
	assign t2 to b
	save: the transfer is done
	route notes.example.com to b
	commit on b
	save: the transfer is over
	publish names
	tell dns ok, migrate ok, deploy.succeeded
	done`

var toB = Migrate{subjects.MigrateRequest{To: "b"}}

// withDataOnA has the service on a, and a snapshot of it.
func withDataOnA(t *testing.T) *stage {
	s := newStage(t)
	s.given(s.deploy(notes("v1", withData)))
	s.check(s.state.Snapshots.Put("notes.1", subjects.Snapshot{Service: "notes", ID: "1"}))
	return s
}

func (s *stage) wantOnly(node string) {
	s.t.Helper()
	v := s.view()
	r := v.Record
	if r.DataNode != node || r.Current.Nodes[0] != node || r.Transfer != nil || len(v.Slots) != 1 || v.Slots[node].Target != r.Current.ID ||
		v.Routes[0].Paused || v.Routes[0].Nodes[0] != node || slices.Contains(r.Copies, node) {
		s.t.Errorf("it is not on %s alone: %+v, %+v, %+v", node, r, v.Slots, v.Routes)
	}
}

func TestAMigration(t *testing.T) {
	s := withDataOnA(t)
	s.want(s.run(toB, ""), migration)
	s.wantOnly("b")
}

func TestAMasterThatDiesInAMigrationGoesBackUntilTheCommit(t *testing.T) {
	node := "a"
	for line := range strings.Lines(strings.TrimSpace(migration)) {
		last := strings.TrimSpace(line)
		if last == "save: commit the transfer" {
			node = "b"
		}
		t.Run(last, func(t *testing.T) {
			s := withDataOnA(t)
			s.run(toB, last)
			s.want(s.run(nil, ""), "...\ndone")
			s.wantOnly(node)
		})
	}
}

func TestAFailedMigration(t *testing.T) {
	const asItWas = "\n...\ndone: it failed; its data on a is as it was"
	const back = "give up the copy\nassign a tombstone to b\nassign t1 to a\nundo on b" + asItWas
	for step, want := range map[string]string{
		"pull web on b":           "save: the transfer is over\ntell nothing\ndone: fetch the image of web on b: it failed",
		"vacant on b":             "save: the transfer is over\ntell nothing\ndone: it failed",
		"copy while it runs":      "give up the copy\ndiscard on b\nsave: the transfer is over" + asItWas,
		"assign a tombstone to a": back,
		"copy what has changed":   back,
		"swap on b":               back,
		"assign t2-trial to b":    back,
	} {
		t.Run(step, func(t *testing.T) {
			s := withDataOnA(t)
			s.answers[step] = Answer{Err: errFailed}
			s.want(s.run(toB, ""), "...\n"+step+"\n"+want)
			s.wantOnly("a")
		})
	}
}

func TestATargetThatDiesOnTrialIsNotWaitedFor(t *testing.T) {
	s := withDataOnA(t)
	for _, step := range []string{"assign t2-trial to b", "assign a tombstone to b", "undo on b", "stop what runs on b"} {
		s.answers[step] = Answer{Err: errSilent}
	}
	s.want(s.run(toB, ""), "...\nassign t1 to a\n...\ndone: it is silent; its data on a is as it was")
	clear(s.answers)
	s.want(s.run(nil, ""), "stop what runs on b\nundo a stray swap on b\ndone")
	s.wantOnly("a")
}

func TestWhatIsTriedHasNoWayIn(t *testing.T) {
	for name, c := range map[string]struct {
		edit  func(*spec.Service, *spec.Component)
		tried bool
	}{
		"a published port":   {func(_ *spec.Service, c *spec.Component) { c.Ports = []string{"80:80"} }, true},
		"a shared network":   {func(_ *spec.Service, c *spec.Component) { c.Network = "backend" }, false},
		"the node's network": {func(_ *spec.Service, c *spec.Component) { c.Network = spec.NetworkHost }, false},
	} {
		s := newStage(t)
		s.given(s.deploy(notes("v1", withData, c.edit)))
		s.run(toB, "swap on b")
		trial := s.view().Record.Transfer.Trial
		if (trial != nil) != c.tried || trial != nil && len(trial.Definition.Components[0].Ports) > 0 {
			t.Errorf("with %s, the trial is %+v", name, trial)
		}
	}
}

func TestTheTargetServesOnlyOnceTheSourceKnows(t *testing.T) {
	s := withDataOnA(t)
	s.answers["tell a where the data is"] = Answer{Err: errSilent}
	s.want(s.run(toB, ""), `
		...
		tell a where the data is
		leave the transfer for later
		tell migrate FAILED, deploy.failed
		done: it is silent; mcp finishes it when a answers`)
	s.lose("a")
	s.wantNotice("mcp node remove a --force")
	s.removeNode("a")
	s.want(s.run(nil, ""), "assign t2 to b\n...\ndone")
	s.wantOnly("b")
}

func TestAfterTheCommitAMoveOnlyGoesForward(t *testing.T) {
	for _, step := range []string{"assign t2 to b", "commit on b"} {
		s := withDataOnA(t)
		s.answers[step] = Answer{Err: errSilent}
		s.want(s.run(toB, ""), "...\nleave the transfer for later\n...\n"+
			"done: it is silent; it stays on b, where mcp keeps trying; to go back to a, run: mcp migrate notes --back")
		clear(s.answers)
		s.lose("b")
		s.want(s.run(nil, ""), "wait for b\nleave the transfer for later\ntell nothing\ndone: it is not ready yet")
		s.addNode("b", "amd64")
		s.want(s.run(nil, ""), "...\ncommit on b\nsave: the transfer is over\ndone")
		s.wantOnly("b")
	}
}

func TestDataOnTheTargetIsReplacedOnlyByForce(t *testing.T) {
	s := withDataOnA(t)
	s.answers["vacant on b"] = Answer{Err: subjects.Errorf(subjects.CodeOccupied, "it has data")}
	s.want(s.run(toB, ""), "...\ndone: b: it has data; to replace that, add --force")
	s.given(Migrate{subjects.MigrateRequest{To: "b", Force: true}})
	s.wantOnly("b")
}

func TestARestore(t *testing.T) {
	s := withDataOnA(t)
	s.want(s.run(Restore{}, ""), `
		admit restore
		pull web on a
		copy the snapshot 1
		save: the transfer is halted
		pause the route notes.example.com
		assign a tombstone to a
		tell copy ok
		swap on a
		assign t2-trial to a
		hook on a
		save: commit the transfer
		assign t2 to a
		save: the transfer is done
		route notes.example.com to a
		commit on a
		save: the transfer is over
		publish names
		tell dns ok, restore ok, deploy.succeeded
		done`)

	// Until the undo has worked, the service stays stopped.
	s.answers["hook on a"], s.answers["undo on a"] = Answer{Err: errFailed}, Answer{Err: errSilent}
	s.want(s.run(Restore{}, ""), `
		...
		hook on a
		give up the copy
		assign a tombstone to a
		undo on a
		leave the transfer for later
		tell restore FAILED, deploy.failed
		done: it failed; mcp undoes it when a answers`)
	clear(s.answers)
	s.want(s.run(nil, ""), "pause the route notes.example.com\nassign a tombstone to a\nundo on a\nassign t2 to a\nsave: the transfer is over\nroute notes.example.com to a\ndone")
}

func TestADeadSourceIsNotWaitedFor(t *testing.T) {
	s := withDataOnA(t)
	s.lose("a")
	s.wantRefusal(toB, "add --source-is-dead")
	s.want(s.run(Migrate{subjects.MigrateRequest{To: "b", SourceIsDead: true}}, ""), `
		...
		save: the transfer is halted
		tell copy ok
		...
		route notes.example.com to b
		assign a tombstone to a
		...
		done`)
}

func TestTransfersThatAreRefused(t *testing.T) {
	s := newStage(t)
	s.wantRefusal(Restore{}, "has never been deployed")
	s.given(s.deploy(notes("v1", func(def *spec.Service, _ *spec.Component) { def.Replicas = new(2) })))
	s.wantRefusal(Restore{}, "has no writable volume")
	s.wantRefusal(toB, "it has replicas")

	s = newStage(t)
	s.given(s.deploy(notes("v1", func(_ *spec.Service, c *spec.Component) { c.Volumes = []string{"/srv/all/notes:/data"} })))
	s.wantRefusal(Restore{}, "has no snapshot at all")
	s.wantRefusal(Migrate{subjects.MigrateRequest{To: "a"}}, "it is on a already")
	s.wantRefusal(Migrate{subjects.MigrateRequest{To: "edge"}}, "the target is edge, which is an edge")
	s.wantRefusal(Migrate{subjects.MigrateRequest{To: "b", SourceIsDead: true}}, "a is not dead")
	s.wantRefusal(Evacuate{Node: "a"}, "its data is there")
	s.addOther("b", spec.Component{Volumes: []string{"/srv/all:/all"}})
	s.wantRefusal(toB, "the service other uses /srv/all too")
	s.addOther("b", spec.Component{Volumes: []string{"/srv/all:/all:ro"}})
	s.given(Evacuate{Node: "a", Data: true})
}

func (s *stage) addOther(node string, c spec.Component) {
	def := &spec.Service{Name: "other", Components: []spec.Component{c}}
	current := &state.Target{Nodes: []string{node}, Workload: subjects.Workload{Definition: def, Zone: "svc.test"}}
	s.check(s.state.Services.Put("other", state.Service{Name: "other", Deployed: true, Current: current}))
}

func TestAMigrationPassesAdmissionAndKeepsItsRoom(t *testing.T) {
	port := func(_ *spec.Service, c *spec.Component) { c.Ports = []string{"5432:5432"} }
	s := newStage(t)
	s.given(s.deploy(notes("v1", withData, port)))
	s.addOther("b", spec.Component{Ports: []string{"5432:5432"}})
	s.wantRefusal(toB, "has port 5432/tcp taken by other")

	s.check(s.state.Services.Delete("other"))
	s.run(toB, "copy while it runs")
	other := notes("v1", port, func(def *spec.Service, c *spec.Component) { def.Name, def.Node, c.Routes = "other", "b", nil })
	_, err := NewRun("other", "admin").Admission(s.planner.View("other", now), Admit{Deploy{DeployRequest: subjects.DeployRequest{Definition: other}}})
	if err == nil || !strings.Contains(err.Error(), "taken by notes") {
		t.Fatalf("a deploy during the migration gave %v", err)
	}
}

func TestAStrandedServiceHasItsNamesFromTheStartOfARestore(t *testing.T) {
	s := withDataOnA(t)
	s.given(Undeploy{stranded: true})
	other := notes("v1", func(def *spec.Service, _ *spec.Component) { def.Name = "other" })
	admitOther := func() error {
		deploy := Deploy{DeployRequest: subjects.DeployRequest{Definition: other}}
		_, err := NewRun("other", "admin").Admission(s.planner.View("other", now), Admit{deploy})
		return err
	}
	s.check(admitOther())

	s.run(Restore{}, "copy the snapshot 1")
	if err := admitOther(); err == nil || !strings.Contains(err.Error(), "notes.example.com") {
		t.Fatalf("a deploy during the restore gave %v", err)
	}
}

func TestAStrandedServiceComesBackWithoutAPortThatAnotherHasNow(t *testing.T) {
	route := spec.Route{Port: 5432, Mode: spec.ModeTCP}
	s := newStage(t)
	s.given(s.deploy(notes("v1", withData, func(_ *spec.Service, c *spec.Component) { c.Routes = []spec.Route{route} })))
	s.check(s.state.Snapshots.Put("notes.1", subjects.Snapshot{Service: "notes", ID: "1"}))
	s.given(Undeploy{stranded: true})
	s.addOther("b", spec.Component{Routes: []spec.Route{route}})

	s.given(Restore{})
	if !s.view().Record.Running().NodeRoute(route).NameOnly {
		t.Error("both services have the port")
	}
}

func TestAServiceWithNoDataMigratesAsARollout(t *testing.T) {
	s := newStage(t)
	s.given(s.deploy(notes("v1", func(def *spec.Service, _ *spec.Component) { def.Node = "a" })))
	s.wantRefusal(Evacuate{Node: "a"}, "it is pinned there")
	s.want(s.run(toB, ""), "admit migrate to b\npull web on b\n...\nassign a tombstone to a\n...\ndone")
	if pin := s.view().Record.Current.Definition.Node; pin != "b" {
		t.Errorf("it is pinned to %s", pin)
	}
}
