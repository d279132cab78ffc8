package doctor

import (
	"fmt"
	"slices"

	"github.com/metacircular/mcp/subjects"
)

// Lists are what the master says without trying anything, so that they can be read all the time.
type Lists struct {
	Nodes        []subjects.Node
	Services     []subjects.Service
	Paths        []subjects.EdgePath
	Alerts       []subjects.Alert
	Notices      []subjects.Notice
	Repositories []subjects.Repository
	Jobs         []subjects.Job
	Images       []subjects.ImageStatus
}

// Glance returns what some lists show to be wrong, with each cause once and failures first. Only those about backups name their check.
func Glance(l Lists) []Finding {
	f := &facts{nodes: l.Nodes, services: l.Services, notices: l.Notices, repositories: l.Repositories}
	var r report
	for _, check := range []func(*facts, *report) string{checkNodes, checkEngines, checkDisks, checkServices} {
		check(f, &r)
	}
	glanceAtPaths(l, &r)
	glanceAtJobs(l, &r)
	glanceAtAlerts(l, &r)
	glanceAtImages(l, &r)
	for _, found := range glanceAtBackups(l, f) {
		found.Check = "backups"
		r = append(r, found)
	}
	r = slices.DeleteFunc(r, func(found Finding) bool { return found.Status == subjects.StepOK })
	isFailure := func(found Finding) bool { return found.Status == failed }
	warnings := slices.DeleteFunc(slices.Clone(r), isFailure)
	return append(slices.DeleteFunc(r, func(found Finding) bool { return !isFailure(found) }), warnings...)
}

// glanceAtPaths passes over a node that is down, which has its own finding.
func glanceAtPaths(l Lists, r *report) {
	for _, p := range l.Paths {
		isUp := slices.ContainsFunc(l.Nodes, func(n subjects.Node) bool { return n.Name == p.To && reporting(n) })
		if p.Kind == "" && isUp {
			r.addForNode(p.To, failed, routeFix, "the edge %s has no path to %s", p.Edge, p.To)
		}
	}
}

func glanceAtJobs(l Lists, r *report) {
	for _, j := range l.Jobs {
		if j.Schedule != "" && j.Failure != "" && j.Next != nil {
			name := j.Service + "/" + j.Component
			r.addForService(j.Service, failed, fmt.Sprintf("see mcp logs %s, and try it with mcp run %[1]s", name), "the job %s %s", name, j.Failure)
		}
	}
}

// glanceAtAlerts has those that no other finding stands for. Their messages say what to do.
func glanceAtAlerts(l Lists, r *report) {
	for _, a := range l.Alerts {
		isTold := slices.ContainsFunc(*r, func(found Finding) bool { return found.Service == a.Service && found.Status == failed })
		switch a.Name {
		case subjects.AlertNodeDown, subjects.AlertNodeDegraded, subjects.AlertJobFailed, subjects.AlertRepository:
		case subjects.AlertServiceUnavailable, subjects.AlertSnapshotOverdue:
		case subjects.AlertDiskLow:
			if a.Node == "" {
				r.add(failed, "make room on the master", "%s", a.Message)
			}
		case subjects.AlertCrashLoop:
			if !isTold {
				r.addForService(a.Service, failed, "", "%s", a.Message)
			}
		default:
			r.addForService(a.Service, failed, "", "%s", a.Message)
		}
	}
}

func glanceAtBackups(l Lists, f *facts) (r report) {
	for _, a := range l.Alerts {
		if a.Name == subjects.AlertSnapshotOverdue {
			r.addForService(a.Service, failed, "", "%s", a.Message)
		}
	}
	checkBackups(f, &r)
	return r
}

func glanceAtImages(l Lists, r *report) {
	for _, image := range l.Images {
		if image.Held != "" {
			r.addForService(image.Service, warning, "to try it all the same: mcp deploy "+image.Service,
				"%s does not get the new %s, since %s", image.Service, image.Image, image.Held)
		}
	}
}
