package engine

import (
	"context"
	"strings"

	"github.com/moby/moby/client"
)

const listTries = 5

// hasJustGone reports whether podman has failed because a container was removed while it described that.
func hasJustGone(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), "no such container")
}

// listContainers asks again when that has happened to one of the list, which spoils all of it.
func (e *Engine) listContainers(ctx context.Context, opts client.ContainerListOptions) (list client.ContainerListResult, err error) {
	for range listTries {
		list, err = e.api.ContainerList(ctx, opts)
		if !hasJustGone(err) {
			break
		}
	}
	return list, err
}
