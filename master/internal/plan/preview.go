package plan

import (
	"fmt"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Preview says what a deploy by an actor would change. What rests on other services or on
// the nodes' health is part of the preview, and any other refusal is an error.
func (v View) Preview(actor string, d Deploy) (subjects.Plan, error) {
	v.actor, v.confirmed = actor, d.Confirmed
	w, err := d.workload(v)
	if err != nil {
		return subjects.Plan{}, err
	}
	if err := v.checkNames(w.Definition); err != nil {
		return subjects.Plan{}, err
	}
	if _, err := v.secretVersions(w.Definition, d.Secrets...); err != nil {
		return subjects.Plan{}, err
	}

	w = v.withSharedPorts(w)
	mine, before := claimsOf(w), ""
	preview := subjects.Plan{Service: v.Name, Action: subjects.ActionCreate, Claims: mine.names(), Owners: v.owners(mine, v.Name)}
	if running := d.Present.Running; running != nil {
		before, preview.Nodes = string(running.Definition.TOML()), running.Nodes
		switch {
		case d.Present.Held || !running.Definition.Equal(w.Definition):
			preview.Action = subjects.ActionUpdate
		case !slices.Equal(running.Stopped, w.Stopped):
			preview.Action = subjects.ActionStart
		default:
			preview.Action = subjects.ActionNone
			return preview, nil
		}
	}
	preview.Diff = udiff.Unified(v.Name+" (deployed)", v.Name+" (file)", before, string(w.Definition.TOML()))
	_, unfit := v.withPushed(w)
	preview.Nodes, err = v.admit(application{Workload: w, granted: true, unfit: unfit, place: v.anywhere(w.Mounted())})
	if subjects.CodeOf(err) == subjects.CodeUnsupported {
		return preview, err
	}
	if lost := v.lostData(); lost != nil && w.HasData() && !d.Fresh {
		err = lost
	}
	if err != nil {
		preview.Problem = err.Error()
	}
	return preview, nil
}

// ChooseRevision finds the one in a history that has a number, or with 0 the last before the present one that worked.
// What comes before a held change is the current revision.
func (v View) ChooseRevision(history []state.Revision, number int, held bool) (state.Revision, error) {
	if v.Record.Name == "" {
		return state.Revision{}, notFoundf("there is no service %.70s; see mcp list", v.Name)
	}
	current := v.Record.Current
	for _, r := range slices.Backward(history) {
		earlier := current != nil && (r.Revision < current.Revision || held && r.Revision == current.Revision)
		if r.Revision == number || number == 0 && earlier && r.Failure == "" {
			return r, nil
		}
	}
	what := "earlier revision that worked"
	if number != 0 {
		what = fmt.Sprint("revision ", number)
	}
	return state.Revision{}, notFoundf("%s has no %s; see mcp history %[1]s", v.Name, what)
}
