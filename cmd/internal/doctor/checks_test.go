package doctor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestEachFindingHasAFix(t *testing.T) {
	f := &facts{
		store:   subjects.StoreHealth{Version: "v2", Problems: []string{"KV_nodes: no leader"}},
		ahead:   time.Minute,
		masters: []subjects.Member{{Number: 2, Status: "unreachable"}},
		nodes:   []subjects.Node{{Name: "pi", Arch: "arm64", Status: subjects.NodeHealthy, Version: "v1", ClockOffset: 90, Usage: subjects.Usage{DiskTotal: 8 << 30, DiskFree: 10 << 20}}},
		certs: []subjects.Certificate{{Name: "old.example.com", Source: subjects.SourceSupplied, Expires: new(time.Now().Add(-time.Hour))},
			{Name: "soon.example.com", Source: subjects.SourceSupplied, Expires: new(time.Now().Add(time.Hour))}},
	}
	var r report
	for _, check := range checks {
		check.run(f, &r)
	}
	lab.Contains(t, fmt.Sprint(r), "master 2 is unreachable", "no leader", "this machine is 1m0s behind", "pi is 1m30s ahead of", "pi has 10 MiB free", "pi has v1",
		"old.example.com has expired", "soon.example.com expires on")
	lab.Equal(t, "a finding with no fix", slices.IndexFunc(r, func(f Finding) bool { return f.Fix == "" }), -1)
}

func TestAStuckDiskIsNoFaultOfTheEngine(t *testing.T) {
	f := &facts{nodes: []subjects.Node{
		{Name: "pi", Status: subjects.NodeDegraded, Reason: "it is waiting for its disk", Usage: subjects.Usage{DiskStuck: true}},
		{Name: "home", Status: subjects.NodeDegraded, Reason: "podman does not answer"},
	}}
	var engines, disks report
	checkEngines(f, &engines)
	checkDisks(f, &disks)
	lab.Equal(t, "the nodes under engines", []any{len(engines), engines[0].Node}, []any{1, "home"})
	lab.Equal(t, "the findings under disks", []any{len(disks), disks[0].Message}, []any{1, "the disk of pi does not answer"})
}

func TestGlance(t *testing.T) {
	node := subjects.Node{Name: "pi", Arch: "arm64", Status: subjects.NodeHealthy}
	service := func(wanted, observed string, running int) Lists {
		s := subjects.Service{Name: "notes", Wanted: wanted, Observed: observed, Running: running, Instances: 2}
		return Lists{Nodes: []subjects.Node{node}, Services: []subjects.Service{s}}
	}
	with := func(l Lists, change func(*Lists)) Lists {
		change(&l)
		return l
	}
	fine, looping := service("running", "running", 2), []subjects.Alert{{Name: subjects.AlertCrashLoop, Service: "notes", Message: "it keeps failing"}}
	for name, c := range map[string]struct {
		lists Lists
		want  []string
	}{
		"all well":                 {fine, nil},
		"only jobs":                {service("running", "", 0), nil},
		"partly stopped":           {service("partly-stopped", "stopped", 1), nil},
		"the rest of that is sick": {service("partly-stopped", "unhealthy", 0), []string{"notes is unhealthy"}},
		"one replica is lost":      {service("running", "unreachable", 1), []string{"notes has 1 of 2 instances running"}},
		"between two crashes":      {with(fine, func(l *Lists) { l.Alerts = looping }), []string{"it keeps failing"}},
		"an alert that is no news": {with(service("running", "unhealthy", 0), func(l *Lists) { l.Alerts = looping }), []string{"notes is unhealthy"}},
		"no path": {with(fine, func(l *Lists) { l.Paths = []subjects.EdgePath{{Edge: "vps", Path: subjects.Path{To: "pi"}}} }),
			[]string{"the edge vps has no path to pi"}},
		"failures come first": {with(fine, func(l *Lists) {
			l.Notices = []subjects.Notice{{Message: "a notice"}}
			l.Jobs = []subjects.Job{{Service: "notes", Component: "digest", Schedule: "@daily", Failure: "exited", Next: new(time.Now())}}
		}), []string{"the job notes/digest exited", "a notice"}},
	} {
		var got []string
		for _, found := range Glance(c.lists) {
			got = append(got, found.Message)
		}
		lab.Equal(t, name, got, c.want)
	}
}
