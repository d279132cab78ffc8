package service

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/subjects"
)

// prepare does all that can fail without touching what runs. Hints are the warnings that may explain a failure to start.
func (e *executor) prepare(ctx context.Context) (warnings, hints []string, err error) {
	entry := e.planner.Record().Entry
	var routes []subjects.Route
	for _, r := range entry.Definition.Routes() {
		routes = append(routes, entry.NodeRoute(r))
	}
	unreserve, err := e.cfg.Proxy.Reserve(routes...)
	e.unreserve = sync.OnceFunc(unreserve)
	if e.planner.UsesData() {
		e.noteData(ctx, &entry.Workload)
	}
	signInErr := e.prepareSignIn(ctx, entry.Workload)
	if entry.Wanted() == subjects.WantedStopped { // nothing may stand in the way of a stop
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	if signInErr != nil {
		return nil, nil, signInErr
	}
	if err := e.checkData(ctx, &entry.Workload); err != nil {
		return nil, nil, err
	}
	if entry.Definition.Snapshot.Repository != "" {
		if _, err := e.repositorySecret(ctx, &entry.Workload); err != nil {
			return nil, nil, err
		}
	}
	for _, c := range e.planner.Entry() {
		if c.Stopped() {
			continue
		}
		image, more, err := e.prepareComponent(ctx, c)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", c.Name, err)
		}
		kept, err := e.keptFiles(ctx, c, image.ID)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", c.Name, err)
		}
		warnings, hints = slices.Concat(warnings, unmapped(c, image), kept), append(hints, more...)
	}
	var forLAN sync.WaitGroup // no deploy fails for these
	defer forLAN.Wait()
	forLAN.Go(func() { e.cfg.Certs.Try(ctx, entry.LANCertificateNames()) })
	err = e.cfg.Certs.Ensure(ctx, entry.CertificateNames())
	return append(warnings, e.cfg.Certs.Shortfalls(entry.CertificateNames())...), hints, err
}

// prepareSignIn gets the secrets of a workload's routes, and refuses one with which nobody could sign in.
func (e *executor) prepareSignIn(ctx context.Context, w subjects.Workload) error {
	for _, r := range w.Definition.Routes() {
		if r.Auth == nil {
			continue
		}
		route := w.NodeRoute(r)
		if err := e.secrets.FetchFor(ctx, route); err != nil {
			return err
		}
		if err := e.cfg.Proxy.CheckSecret(route, e.secrets.ValueFor(route)); err != nil {
			return err
		}
	}
	return nil
}

func (e *executor) prepareComponent(ctx context.Context, c *plan.Component) (image engine.Image, hints []string, err error) {
	image, err = e.image(ctx, c)
	if err != nil {
		return image, nil, err
	}
	if err := e.paths.Ensure(c.Component); err != nil {
		return image, nil, err
	}
	if err := e.paths.CheckAlone(ctx, c.Component); err != nil {
		return image, nil, err
	}
	if err := e.secrets.Fetch(ctx, c); err != nil {
		return image, nil, err
	}
	if err := e.files.Fetch(ctx, c.Component); err != nil {
		return image, nil, err
	}
	if e.planner.Find(c) != nil { // its paths were tried before it was made
		return image, nil, nil
	}
	hints, err = e.paths.CheckAccess(ctx, c.Component, image.ID, e.planner.Record().Previous)
	return image, hints, err
}

// image returns a component's image, fetching it if need be. A process has none.
func (e *executor) image(ctx context.Context, c *plan.Component) (engine.Image, error) {
	if _, err := e.node.runtimeOf(c.IsProcess()); err != nil {
		return engine.Image{}, err
	}
	if c.IsProcess() {
		return engine.Image{}, nil
	}
	return e.cfg.Images.Use(ctx, c.Workload.Images[c.Name])
}

// unmapped warns of each VOLUME of an image that would not outlive the instance.
// Only --direct and a master of the first release leave any.
func unmapped(c *plan.Component, image engine.Image) []string {
	var warnings []string
	for _, volume := range subjects.Unmapped(c.Component, image.Volumes) {
		warnings = append(warnings, fmt.Sprintf(
			`the image of %s keeps data in %s, which the next deploy starts empty; map it, as in volumes = ["data:%[2]s"]`,
			c.Name, volume))
	}
	return warnings
}
