package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// ActionUpdate is that of a revision which a service's schedule has made.
const ActionUpdate = "update"

// Update deploys what runs again, with other images for some components. Unlike a deploy, it starts nothing that is stopped.
type Update struct {
	// From is the revision for which Images were chosen.
	From   int
	Images map[string]subjects.Image
}

func (u Update) String() string { return fmt.Sprint("update of revision ", u.From) }

func (u Update) admit(v View) (Save, error) {
	running := v.Record.Running()
	if reason := v.Unattended(); reason != "" {
		return Save{}, refusef("%s", reason)
	}
	if running.Revision != u.From {
		return Save{}, refusef("it has been changed meanwhile")
	}
	same := subjects.DeployRequest{Definition: running.Definition, KeepImages: true}
	w, err := same.Workload(v.Zone, &running.Workload, &running.Workload)
	if err != nil {
		return Save{}, err
	}
	maps.Copy(w.Images, u.Images)
	w.Stopped = running.Stopped
	v.confirmed = true // where it runs was confirmed when it was deployed
	save, err := v.rollOutAnywhere(ActionUpdate, w, Present{Running: running, Last: running}, false)
	if err != nil {
		return Save{}, err
	}
	save.Record.Next.Vars = running.Vars
	return save, nil
}

// Unattended returns why a service must not be changed unasked now, or "" if it may be.
func (v View) Unattended() (reason string) {
	switch running := v.Record.Running(); {
	case running == nil:
		return "it is not deployed"
	case running.Wanted() == subjects.WantedStopped:
		return "it is stopped"
	case running.Maintenance != nil:
		return "it is under maintenance"
	case len(v.Held) > 0:
		return "a node holds a change to it"
	case v.Record.Next != nil || v.Record.Transfer != nil:
		return "another change to it is under way"
	}
	return ""
}

// Rejected returns why an update must not bring a component the image with a digest or id, or "" if it may.
// That is so if a revision with that image has failed, or if an operator has rolled back from one.
func Rejected(history []state.Revision, component, digest string) (reason string) {
	has := func(r state.Revision) bool {
		pin := r.Images[component]
		return pin.ID == digest || strings.HasSuffix(pin.Digest, "@"+digest)
	}
	for i, r := range slices.Backward(history) {
		if !has(r) {
			continue
		}
		if r.Failure != "" {
			return fmt.Sprintf("revision %d failed with it", r.Revision)
		}
		if slices.ContainsFunc(history[i+1:], func(later state.Revision) bool { return later.Action == "rollback" }) {
			return fmt.Sprintf("revision %d had it, and was rolled back", r.Revision)
		}
		return ""
	}
	return ""
}
