package rollout

import (
	"context"
	"fmt"
	"maps"

	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// pinImages has Next's nodes fetch its images, and gives it a revision number:
// the current one if neither definition nor images changed. Nothing that runs is
// touched, so a failure here costs no request.
func (ch *change) pinImages(ctx context.Context) (*state.Target, error) {
	record := ch.record()
	images := map[string]subjects.Image{}
	maps.Copy(images, record.Next.Images)
	for _, node := range ch.arriving(record.Next) {
		for _, c := range record.Next.Definition.Components {
			if c.IsProcess() {
				continue
			}
			req := subjects.PullRequest{Image: c.Image}
			if pinned, ok := images[c.Name]; ok {
				req.Pinned = &pinned
			}
			rep, err := fleet.Call(ctx, ch.fleet, subjects.ImagePull, node, req)
			if err != nil {
				return nil, fmt.Errorf("fetch %s on %s: %w", c.Image, node, err)
			}
			if rep.Warning != "" {
				ch.step(ctx, "image", subjects.StepWarning, rep.Warning)
			}
			if req.Pinned == nil {
				images[c.Name] = ch.compare(ctx, record.Current, c.Name, c.Image, rep.Image)
			}
		}
	}
	err := ch.write(func(s *state.Service) {
		if s.Next.Images = images; s.Next.Revision == 0 {
			s.Next.Revision = s.Number(s.Next.Workload)
		}
	})
	return ch.record().Next, err
}

// compare returns the pin for a resolved image, and shows a tag that has moved.
func (ch *change) compare(ctx context.Context, current *state.Target, component, name string, image subjects.Image) subjects.Image {
	if current == nil {
		return image
	}
	old, c := current.Images[component], current.Definition.Component(component)
	if c == nil || c.Image != name {
		return image
	}
	if old.ID == image.ID {
		return old
	}
	ch.step(ctx, "image", subjects.StepOK, fmt.Sprintf("%s changed from %s to %s", name, old.Short(), image.Short()))
	return image
}
