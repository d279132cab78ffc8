package rollout

import (
	"context"
	"fmt"
	"slices"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Deploy places and starts a definition.
func (c *Coordinator) Deploy(ctx context.Context, req subjects.DeployRequest) (subjects.Result, error) {
	if req.Definition == nil {
		return subjects.Result{}, subjects.Errorf(subjects.CodeInvalid, "the request has no definition")
	}
	if err := req.Definition.Check(); err != nil {
		return subjects.Result{}, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	return c.change(ctx, req.Definition.Name, func(ch *change) error {
		w, err := ch.workload(ctx, req)
		if err == nil {
			err = ch.admit("deploy", w)
		}
		if err != nil {
			return err
		}
		return ch.roll(ctx)
	})
}

// workload returns what a request asks for, with the images that it keeps.
func (ch *change) workload(ctx context.Context, req subjects.DeployRequest) (subjects.Workload, error) {
	def := req.Definition.Clone()
	def.Active = nil // a property of the file, not of a revision
	w := subjects.Workload{Definition: def, Zone: ch.cfg.Zone, Images: map[string]subjects.Image{}}
	record := ch.record()
	if req.Component != "" {
		var err error
		if w.Definition, err = onlyComponent(def, req.Component, record.Running()); err != nil {
			return w, err
		}
		if !w.Definition.Equal(def) {
			ch.step(ctx, "component", subjects.StepWarning, fmt.Sprintf("only %s is taken from the file; the rest of it differs from what is deployed", req.Component))
		}
	}
	if record.Current == nil {
		return w, nil
	}
	for _, c := range w.Definition.Components {
		old := record.Current.Definition.Component(c.Name)
		keep := req.KeepImages || req.Component != "" && req.Component != c.Name
		if keep && old != nil && c.Image != "" && old.Image == c.Image {
			w.Images[c.Name] = record.Current.Images[c.Name]
		}
	}
	return w, nil
}

// onlyComponent returns the running definition with one component taken from file.
func onlyComponent(file *spec.Service, name string, running *state.Target) (*spec.Service, error) {
	component := file.Component(name)
	if component == nil {
		return nil, subjects.Errorf(subjects.CodeInvalid, "%s has no component %.70q", file.Name, name)
	}
	def := file.Clone()
	def.Components = nil
	if running != nil {
		def = running.Definition.Clone()
	}
	if old := def.Component(name); old != nil {
		*old = *component
	} else {
		// It goes after the components that the file starts before it.
		at := 0
		for _, earlier := range file.Components {
			if earlier.Name == name {
				break
			}
			at = max(at, 1+slices.IndexFunc(def.Components, func(c spec.Component) bool { return c.Name == earlier.Name }))
		}
		def.Components = slices.Insert(def.Components, at, *component)
	}
	if err := def.Check(); err != nil {
		return nil, subjects.Errorf(subjects.CodeInvalid, "%s does not fit the rest of what is deployed: %v", name, err)
	}
	return def, nil
}
