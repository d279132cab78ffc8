package engine

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/moby/moby/client"
)

const listTries = 5

// halfRemoved is how podman fails on a container whose files are deleted and that is still in its database, as after a
// power cut in the middle of a removal. It goes on failing until the container is removed again.
var halfRemoved = regexp.MustCompile(`getting container from store "([0-9a-f]{64})": container not known`)

// halfRemovedID returns the container that podman has failed on in that way, or "".
func halfRemovedID(err error) string {
	if err == nil {
		return ""
	}
	if match := halfRemoved.FindStringSubmatch(err.Error()); match != nil {
		return match[1]
	}
	return ""
}

// hasJustGone reports whether podman has failed because a container was removed while it described that.
func hasJustGone(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), "no such container")
}

// listContainers gets round the two ways in which one container spoils all of podman's list.
func (e *Engine) listContainers(ctx context.Context, opts client.ContainerListOptions) (client.ContainerListResult, error) {
	onlyOurs := opts.Filters["label"][labelNode+"="+e.owner.Node]
	for tries := 1; ; tries++ {
		list, err := e.api.ContainerList(ctx, opts)
		id := halfRemovedID(err)
		switch {
		case tries == listTries, id == "" && !hasJustGone(err):
			return list, err
		case id != "" && !onlyOurs:
			return list, fmt.Errorf("%w; as the agent's user, run: podman rm --force %.12s", err, id)
		case id != "":
			if err := e.Remove(ctx, id); err != nil {
				return list, fmt.Errorf("finish removing the container %.12s: %w", id, err)
			}
		}
	}
}
