package plan

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// permitHostnames keeps a deployer's new public routes off the hostnames of others. Routes of one hostname share their
// cookies, and a name under another's wildcard takes that one's clients.
func (v View) permitHostnames(grant subjects.Grant, def *spec.Service) error {
	if grant.Role == subjects.RoleAdmin {
		return nil
	}
	for _, r := range newRoutes(subjects.Workload{Definition: def}, v.Record.Running()) {
		for _, other := range v.neighbours(r) {
			isAnothers := !slices.Contains(grant.Services, other.Service)
			if isAnothers && (other.Path != r.Path || other.Hostname != r.Hostname) { // else it is taken, which admit says
				return subjects.Errorf(subjects.CodeDenied, "%s would share its hostname with %s, which is not this deployer's; "+
					"an admin must deploy that route once", r.Label(), ownerOf(other))
			}
		}
		if asker := v.whoAsks(r.Hostname); asker != "" && !slices.Contains(grant.Services, asker) {
			return subjects.Errorf(subjects.CodeDenied, "%s decides who signs in to %s; an admin must deploy that route once", r.Hostname, asker)
		}
	}
	return nil
}

// newRoutes returns the public routes of a workload that running, which may be nil, does not have.
func newRoutes(w subjects.Workload, running *state.Target) []subjects.Route {
	var old []subjects.Route
	if running != nil {
		old = running.PublicRoutes(nil)
	}
	return slices.DeleteFunc(w.PublicRoutes(nil), func(r subjects.Route) bool {
		return spec.TakesPort(r.Mode) || slices.ContainsFunc(old, func(had subjects.Route) bool { return had.Key() == r.Key() })
	})
}

// neighbours returns the public routes of others that have a route's hostname, or a wildcard over it.
func (v View) neighbours(r subjects.Route) []subjects.Route {
	var routes []subjects.Route
	names := slices.Compact([]string{r.Hostname, spec.WildcardOver(r.Hostname)})
	for _, name := range names {
		for _, other := range v.claimants.Get(name) {
			for _, t := range other.Claiming() {
				routes = append(routes, t.PublicRoutes(nil)...)
			}
		}
	}
	for _, manual := range v.state.RoutesOf.Get("") {
		if !manual.Tombstone && !manual.Internal {
			routes = append(routes, manual.Route)
		}
	}
	return slices.DeleteFunc(routes, func(other subjects.Route) bool {
		return other.Service == v.Name || spec.TakesPort(other.Mode) || !slices.Contains(names, other.Hostname)
	})
}

// whoAsks returns another service whose auth.forward is at a hostname, or "".
func (v View) whoAsks(hostname string) string {
	for _, s := range v.state.Services.All() {
		for _, t := range s.Claiming() {
			isThere := func(url string) bool { return hostOfURL(url) == hostname }
			if s.Name != v.Name && slices.ContainsFunc(t.Definition.ForwardURLs(), isThere) {
				return s.Name
			}
		}
	}
	return ""
}

// sharings tells an operator of each new route that takes its clients from another's.
func (v View) sharings(w subjects.Workload, running *state.Target) (steps []subjects.Step) {
	for _, r := range newRoutes(w, running) {
		from, ok := servedBy(v.neighbours(r), r)
		if !ok {
			continue
		}
		step := subjects.Step{Name: "route", Status: subjects.StepOK, Detail: fmt.Sprintf("%s is taken from %s", r.Label(), ownerOf(from))}
		if lost := lostGuard(from, r); lost != "" {
			step.Status, step.Detail = subjects.StepWarning, fmt.Sprintf("%s, whose %s does not hold there", step.Detail, lost)
		}
		steps = append(steps, step)
	}
	return steps
}

// openings warns of each route that a revision would serve without a guard that it has now.
func (v View) openings(w subjects.Workload, running *state.Target) (steps []subjects.Step) {
	if running == nil {
		return nil
	}
	for _, old := range running.PublicRoutes(nil) {
		now, ok := servedBy(w.PublicRoutes(nil), old)
		if lost := lostGuard(old, now); ok && lost != "" && now.RedirectTo == "" {
			detail := fmt.Sprintf("%s has no %s in this revision", old.Label(), lost)
			steps = append(steps, subjects.Step{Name: "route", Status: subjects.StepWarning, Detail: detail})
		}
	}
	return steps
}

// servedBy returns the one of some routes that would get a route's clients.
func servedBy(routes []subjects.Route, r subjects.Route) (found subjects.Route, ok bool) {
	for _, name := range []string{r.Hostname, spec.WildcardOver(r.Hostname)} {
		for _, other := range routes {
			covers := other.Hostname == name && other.Port == r.Port && spec.UnderPath(r.Path, other.Path)
			if covers && (!ok || len(other.Path) > len(found.Path)) {
				found, ok = other, true
			}
		}
		if ok {
			break
		}
	}
	return found, ok
}

// lostGuard names a key that keeps clients out of before, and that after lacks.
func lostGuard(before, after subjects.Route) string {
	switch {
	case before.Auth != nil && after.Auth == nil:
		return "auth"
	case len(before.Allow) > 0 && len(after.Allow) == 0:
		return "allow"
	}
	return ""
}

func ownerOf(r subjects.Route) string { return cmp.Or(r.Service, "a manual route") }

func hostOfURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return ""
	}
	return spec.NormalHostname(u.Hostname())
}
