package direct

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/metacircular/mcp/agent/internal/service"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A change is one direct command, on its way to a result.
type change struct {
	Node
	subjects.Result
	action, actor string
}

func (n Node) change(ctx context.Context, action, service string) *change {
	return &change{Node: n, Result: subjects.Result{Service: service, Nodes: []string{n.Name}},
		action: action, actor: bus.Caller(ctx)}
}

func (c *change) step(ctx context.Context, name, status, detail string) {
	step := subjects.Step{Name: name, Status: status, Detail: detail}
	c.Steps = append(c.Steps, step)
	bus.Report(ctx, step)
}

// checkGranted refuses what takes a view of the whole fleet to allow.
func checkGranted(node string, w subjects.Workload, granted *subjects.Workload) error {
	def, replicas := w.Definition, 1
	var allowed []string
	if granted != nil {
		replicas, allowed = granted.Definition.ReplicaCount(), routeNames(*granted)
	}
	for _, name := range routeNames(w) {
		if !slices.Contains(allowed, name) {
			return fmt.Errorf("%s is a new hostname, path, port or mode for %s on %s", name, def.Name, node)
		}
	}
	for _, name := range def.SecretNames() {
		if w.Secrets[name] == "" {
			return fmt.Errorf("%s is a new secret for %s on %s", name, def.Name, node)
		}
	}
	switch {
	case granted != nil && changesEdgeRules(w, *granted):
		return fmt.Errorf("the rules of %s differ from those that the edges have", def.Name)
	case def.Node != "" && def.Node != node:
		return fmt.Errorf("%s is pinned to %s and not to %s", def.Name, def.Node, node)
	case def.ReplicaCount() != replicas:
		return errors.New("the number of replicas differs")
	case replicas > 1 && def.HasJobs() && !granted.Definition.HasJobs():
		return errors.New("one of the replicas must be chosen to run its jobs")
	case granted == nil && w.HasData():
		return fmt.Errorf("%s is new to %s and has a writable volume, whose data may be on another node", def.Name, node)
	}
	return nil
}

func changesEdgeRules(w, granted subjects.Workload) bool {
	for _, route := range w.PublicRoutes(nil) {
		for _, old := range granted.PublicRoutes(nil) {
			if old.Key() == route.Key() && (old.Guards != route.Guards || !reflect.DeepEqual(old.Rules, route.Rules)) {
				return true
			}
		}
	}
	return false
}

func routeNames(w subjects.Workload) (names []string) {
	for _, r := range w.Definition.Routes() {
		if r.Public {
			for _, name := range append([]string{r.Hostname}, r.RedirectFrom...) {
				names = append(names, fmt.Sprintf("%s:%d%s (public, %s)", name, r.EdgePort(), r.Path, r.Mode))
			}
		}
		route := w.NodeRoute(r)
		names = append(names, fmt.Sprintf("%s:%d (%s)", route.Hostname, r.Port, r.Mode))
		if spec.TakesPort(r.Mode) && !route.NameOnly {
			names = append(names, fmt.Sprintf("the node's port %d (%s)", r.Port, r.Mode))
		}
	}
	return names
}

func (c *change) pinImages(ctx context.Context, w, last *subjects.Workload) error {
	for _, component := range w.Definition.Components {
		if _, kept := w.Images[component.Name]; kept || component.IsProcess() {
			continue
		}
		if pin := lastPin(last, component); pin.Pushed { // only the master knows what the name means now
			w.Images[component.Name] = pin
			continue
		}
		rep, err := c.Services.Pull(ctx, subjects.PullRequest{Image: component.Image})
		if err != nil {
			c.step(ctx, "image", subjects.StepFailed, "")
			return fmt.Errorf("fetch %s on %s: %w; nothing was changed", component.Image, c.Name, err)
		}
		w.Images[component.Name] = rep.Image
		if last != nil && last.Images[component.Name].ID == rep.Image.ID && !rep.Confirmed {
			w.Images[component.Name] = last.Images[component.Name]
		}
		if rep.Warning != "" {
			c.step(ctx, "image", subjects.StepWarning, rep.Warning)
		}
	}
	return nil
}

func lastPin(last *subjects.Workload, c spec.Component) subjects.Image {
	if last == nil || last.Definition.Component(c.Name) == nil || last.Definition.Component(c.Name).Image != c.Image {
		return subjects.Image{}
	}
	return last.Images[c.Name]
}

func (c *change) apply(
	ctx context.Context, from service.Standing, w *subjects.Workload, committed bool,
) (subjects.Result, error) {
	c.Emit(subjects.Event{Kind: subjects.EventServiceDirect, Severity: subjects.SeverityWarning,
		Service: c.Service, Actor: c.actor,
		Message: fmt.Sprintf("%s of %s with --direct", c.action, c.Service), Data: map[string]string{"action": c.action}})
	applied, err := c.Services.ApplyDirect(ctx, c.Service, from, w, committed)
	if err != nil {
		c.step(ctx, c.action, subjects.StepFailed, "")
		return c.Result, err
	}
	for _, warning := range applied.Warnings {
		c.step(ctx, c.action, subjects.StepWarning, warning)
	}
	c.step(ctx, c.action, subjects.StepOK, "held on "+c.Name+" until the next change through the master")
	public := func(r spec.Route) bool { return r.Public }
	if w == nil && from.Granted != nil && slices.ContainsFunc(from.Granted.Definition.Routes(), public) {
		c.step(ctx, "edge", subjects.StepWarning, "edges keep its routes, and answer 503, until an ordinary undeploy")
	}
	if c.action != subjects.ActionStop {
		c.URLs, c.Published = applied.URLs, applied.Published
	}
	return c.Result, nil
}
