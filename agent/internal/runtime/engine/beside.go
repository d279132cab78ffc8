package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

// InNetworkOf runs the helper of package sockets in the network of a running container, for as long as work takes.
// That must be short, since podman cannot remove the container meanwhile.
func (e *Engine) InNetworkOf(ctx context.Context, id, folder string, work func() error) (err error) {
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
	defer cancel()
	found, err := e.api.ContainerInspect(lasting, id, client.ContainerInspectOptions{})
	if err != nil {
		return plain(err)
	}
	config, host, err := e.socketHelper(found.Container.Image, folder)
	if err != nil {
		return err
	}
	config.Labels[labelHelper] = e.id
	host.NetworkMode = container.NetworkMode("container:" + id)
	if mode := found.Container.HostConfig.NetworkMode; mode.IsContainer() {
		host.NetworkMode = mode
	}
	created, err := e.api.ContainerCreate(lasting, client.ContainerCreateOptions{Name: newHelperName(), Config: config, HostConfig: host})
	if err != nil {
		return plain(err)
	}
	defer func() { err = errors.Join(err, e.removeHelper(lasting, created.ID)) }()
	if err := e.Start(lasting, created.ID); err != nil {
		return fmt.Errorf("start a helper container: %w", err)
	}
	return work()
}
