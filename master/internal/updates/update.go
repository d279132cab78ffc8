package updates

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// update deploys a service's moved tags, if it has any. It returns the id of the snapshot that it took first.
// The images are fetched before that, so that little is written between the snapshot and the deploy.
func (u *Updates) update(ctx context.Context, service string) (snapshot string, err error) {
	record, _ := u.State.Services.Get(service)
	running := record.Running()
	if running == nil || running.Definition.Update.Auto == "" { // it was changed while it waited
		return "", nil
	}
	rows, err := u.newRound(true).checkService(ctx, running)
	if err != nil {
		return "", err
	}
	images, err := u.fetchMoved(ctx, running, rows)
	if err != nil || len(images) == 0 {
		return "", err
	}
	if running.HasData() && running.Definition.Snapshot.Method != spec.MethodNone {
		if snapshot, err = u.snapshot(ctx, service); err != nil {
			return "", fmt.Errorf("it stays as it is, since its snapshot failed: %w", err)
		}
	}
	failure := u.Coordinator.Update(ctx, service, plan.Update{From: running.Revision, Images: images})
	if failure == nil {
		return snapshot, nil
	}
	if err := u.markHeld(ctx, running, rows); err != nil { // so that the list says at once that it is not tried again
		return snapshot, errors.Join(failure, err)
	}
	return snapshot, errors.Join(failure, u.record(service, rows))
}

// fetchMoved returns the new pin of each component whose tag has moved. Components with the same tag get the same.
func (u *Updates) fetchMoved(ctx context.Context, t *state.Target, rows []subjects.ImageStatus) (map[string]subjects.Image, error) {
	byComponent, byName := map[string]subjects.Image{}, map[string]subjects.Image{}
	for _, row := range rows {
		if row.Moved == "" || row.Held != "" {
			continue
		}
		pin, known := byName[row.Image]
		if !known {
			var err error
			if pin, err = u.fetch(ctx, t, row.Image); err != nil {
				return nil, fmt.Errorf("it stays as it is, since %s could not be fetched: %w", row.Image, err)
			}
			byName[row.Image] = pin
		}
		if pin != t.Images[row.Component] {
			byComponent[row.Component] = pin
		}
	}
	return byComponent, nil
}

func (u *Updates) fetch(ctx context.Context, t *state.Target, image string) (subjects.Image, error) {
	if pushed, ok := u.State.Pushed(image); ok {
		return subjects.Image{ID: pushed.ID, Pushed: true}, nil
	}
	pulled, err := u.Coordinator.Pull(ctx, u.nodeOf(t), subjects.PullRequest{Image: image})
	if err == nil && pulled.Warning != "" && pulled.Image.Digest != "" { // it would be what runs already
		err = errors.New(pulled.Warning)
	}
	return pulled.Image, err
}

func (u *Updates) snapshot(ctx context.Context, service string) (id string, err error) {
	if _, err := u.Coordinator.Snapshot(ctx, subjects.ServiceRequest{Service: service}); err != nil {
		return "", err
	}
	for _, s := range u.State.SnapshotsOf(service) {
		id = s.ID
	}
	return id, nil
}

// failureEvent leaves out all but the first line of the cause. The rest is a log, which is not for viewers.
func failureEvent(service, snapshot string, cause error) subjects.Event {
	first, _, _ := strings.Cut(cause.Error(), "\n")
	e := subjects.Event{
		Kind: subjects.EventUpdateFailed, Severity: subjects.SeverityError, Service: service,
		Message: fmt.Sprintf("the update of %s failed: %s", service, first),
	}
	if snapshot != "" {
		e.Data = map[string]string{"snapshot": snapshot}
		e.Message += fmt.Sprintf("; its data from just before is in the snapshot %s", snapshot)
	}
	return e
}
