package subjects

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/metacircular/mcp/subjects/spec"
)

// A Workload is a revision of a service, and the state that it should be in.
type Workload struct {
	Revision   int           `json:"revision,omitempty"`
	Definition *spec.Service `json:"definition,omitempty"`
	// Images has the pinned image of each container component.
	Images map[string]Image `json:"images,omitempty"`
	// ImageVolumes has, by component, the paths that its image declares as volumes and the definition does not map.
	ImageVolumes map[string][]string `json:"image_volumes,omitempty"`
	// Zone is the internal DNS zone that routes are named in.
	Zone string `json:"zone,omitempty"`
	// Secrets has the version of each secret that it uses.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Stopped are the components that should not run.
	Stopped []string `json:"stopped,omitempty"`
	// Restarts counts each component's restarts by an operator. A new count means a new instance.
	Restarts map[string]int `json:"restarts,omitempty"`
	// Adopted has the id of the container that was started by hand for a component.
	Adopted map[string]string `json:"adopted,omitempty"`
	// Maintenance lasts through deploys, until it is turned off or the service is undeployed.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// SharedPorts has the keys of the internal tcp and udp routes whose port another service had first. They are NameOnly.
	SharedPorts []string `json:"shared_ports,omitempty"`
	// Needs names the features without which it must not be used.
	Needs Needs `json:"needs,omitzero"`
}

// KeptAfter reports whether w stays in place if it fails while replacing old:
// by its definition's choice, or else because an image changed under a writable
// volume, and the old one may not understand what the new one wrote.
func (w Workload) KeptAfter(old Workload) bool {
	if choice := w.Definition.Update.OnFailure; choice != "" {
		return choice == spec.OnFailureKeep && w.Definition.ReplicaCount() == 1 // else it would replace the replicas that work
	}
	return w.ChangesImageOnData(old)
}

// ChangesImageOnData reports whether a component with a writable volume has another image than in old.
func (w Workload) ChangesImageOnData(old Workload) bool {
	return slices.ContainsFunc(w.Mounted().Components, func(c spec.Component) bool {
		was, ran := old.Images[c.Name]
		return ran && c.WritesData() && was.ID != w.Images[c.Name].ID
	})
}

// An Image is a tag resolved to its content.
type Image struct {
	ID string `json:"id"`
	// Digest is NAME@sha256:..., for an image that came from a registry.
	Digest string `json:"digest,omitempty"`
	// Pushed says that the master keeps it.
	Pushed bool `json:"pushed,omitempty"`
}

// Short returns the start of the digest, or else of the id.
func (i Image) Short() string {
	_, digest, _ := strings.Cut(i.Digest, "@")
	return fmt.Sprintf("%.19s", cmp.Or(digest, i.ID))
}

// The actions on a service that is deployed.
const (
	ActionStart   = "start"
	ActionStop    = "stop"
	ActionRestart = "restart"
)

// After returns the workload that an action on one component, or with "" on all, leaves.
func (w Workload) After(action, component string) (Workload, error) {
	if component != "" && w.Definition.Component(component) == nil {
		return w, Errorf(CodeNotFound, "%s has no component %.70q", w.Definition.Name, component)
	}
	after := w
	after.Stopped, after.Restarts = nil, map[string]int{}
	maps.Copy(after.Restarts, w.Restarts)
	for _, c := range w.Definition.Components {
		meant := component == "" || component == c.Name
		if meant && action == ActionStop || !meant && slices.Contains(w.Stopped, c.Name) {
			after.Stopped = append(after.Stopped, c.Name)
		}
		if meant && action == ActionRestart {
			after.Restarts[c.Name]++
		}
	}
	return after, nil
}

// WithMaintenance returns the workload with another state of that, which may be nil.
func (w Workload) WithMaintenance(m *Maintenance) Workload {
	w.Maintenance, w.Needs = m, Needs{}
	w.Needs = NeedsOf(w)
	return w
}

// WithSharedPorts returns the workload with other SharedPorts.
func (w Workload) WithSharedPorts(keys []string) Workload {
	if slices.Equal(keys, w.SharedPorts) {
		return w
	}
	w.SharedPorts, w.Needs = keys, Needs{}
	w.Needs = NeedsOf(w)
	return w
}

// The states that a service can be wanted in.
const (
	WantedRunning       = "running"
	WantedPartlyStopped = "partly-stopped"
	WantedStopped       = "stopped"
	WantedUndeployed    = "undeployed"
)

// Wanted returns the state that the workload asks for. A nil one is undeployed.
func (w *Workload) Wanted() string {
	switch {
	case w == nil:
		return WantedUndeployed
	case len(w.Stopped) == 0:
		return WantedRunning
	case len(w.Stopped) < len(w.Definition.Components):
		return WantedPartlyStopped
	}
	return WantedStopped
}

// Check refuses a request whose definition is missing or not valid.
func (r DeployRequest) Check() error {
	if r.Definition == nil {
		return Errorf(CodeInvalid, "the request has no definition")
	}
	if err := r.Definition.Check(); err != nil {
		return Errorf(CodeInvalid, "%v", err)
	}
	if err := r.Definition.CheckContents(); err != nil {
		return Errorf(CodeInvalid, "%v", err)
	}
	for _, secret := range r.Secrets {
		if !r.Definition.OwnsSecret(secret.Name) || !slices.Contains(r.Definition.SecretNames(), secret.Name) {
			return Errorf(CodeInvalid, "a deploy brings only secrets that it uses and that are called %s, and not %.70q",
				spec.OwnSecret(r.Definition.Name, "NAME"), secret.Name)
		}
	}
	if vars, _ := json.Marshal(r.Vars); len(vars) > maxVars {
		return Errorf(CodeInvalid, "the values that were set are longer than the limit of %d KiB", maxVars>>10)
	}
	return nil
}

// maxVars lets a whole history fit a message.
const maxVars = 8 << 10

// Workload returns what a checked request asks for, where running runs now. It
// has only the images that are kept from last. Either of those may be nil.
func (r DeployRequest) Workload(zone string, running, last *Workload) (w Workload, err error) {
	w = Workload{Definition: r.Definition.Clone(), Zone: zone, Images: map[string]Image{}}
	w.Definition.Active = nil // a property of the file, not of a revision
	var deployed *spec.Service
	if running != nil {
		deployed, w.Restarts, w.Maintenance = running.Definition, running.Restarts, running.Maintenance
	}
	if r.Component != "" {
		if w.Definition, err = w.Definition.Only(r.Component, deployed); err != nil {
			return w, Errorf(CodeInvalid, "%v", err)
		}
		if running != nil {
			w.Stopped = slices.DeleteFunc(slices.Clone(running.Stopped), func(name string) bool { return name == r.Component })
		}
	}
	w.Needs = NeedsOf(w)
	if last == nil {
		return w, nil
	}
	w = w.WithSharedPorts(last.SharedPorts)
	w = w.WithImageVolumes(last.ImageVolumes) // until its images have been looked at, so that it stays with them
	for _, c := range w.Definition.Components {
		old := last.Definition.Component(c.Name)
		keep := r.KeepImages || r.Component != "" && r.Component != c.Name
		if keep && old != nil && c.Image != "" && old.Image == c.Image {
			w.Images[c.Name] = last.Images[c.Name]
		}
	}
	return w, nil
}
