package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects/spec"
)

// binds returns an instance's mounts in the engine's form, and makes its named volumes.
func (e *Engine) binds(ctx context.Context, s runtime.Spec) ([]string, error) {
	var binds []string
	for _, m := range s.Definition.Mounts() {
		source, err := e.source(ctx, s.Service, m)
		if err != nil {
			return nil, err
		}
		options := slices.DeleteFunc(m.Options, func(option string) bool { return option == "external" || option == "alone" })
		binds = append(binds, strings.TrimSuffix(source+":"+m.Target+":"+strings.Join(options, ","), ":"))
	}
	return binds, nil
}

// source returns the engine's name for a mount's source.
func (e *Engine) source(ctx context.Context, service string, m spec.Mount) (name string, err error) {
	name = m.Source
	switch {
	case m.External(): // the engine would make an empty one
		_, err = e.api.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
	case !m.IsHostPath(): // both engines answer with the volume if it is there already
		name = e.scoped(service, m.Source)
		_, err = e.api.VolumeCreate(ctx, client.VolumeCreateOptions{Name: name, Labels: e.labels(service)})
	}
	if err != nil {
		return "", fmt.Errorf("volume %s: %w", m.Source, plain(err))
	}
	return name, nil
}

// ComposeContainerWith returns the name of a container of Docker Compose's that mounts a volume or a path, or "".
func (e *Engine) ComposeContainerWith(ctx context.Context, source string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	ofCompose := make(client.Filters).Add("label", "com.docker.compose.project")
	list, err := e.listContainers(ctx, client.ContainerListOptions{All: true, Filters: ofCompose})
	for _, c := range list.Items {
		mounts := slices.ContainsFunc(c.Mounts, func(m container.MountPoint) bool { return m.Name == source || m.Source == source })
		if mounts && c.Labels[labelCluster] == "" {
			return strings.TrimPrefix(strings.Join(c.Names, ","), "/"), nil
		}
	}
	return "", plain(err)
}

// Volumes implements runtime.Runtime.
func (e *Engine) Volumes(ctx context.Context, service string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	volumes, err := e.api.VolumeList(ctx, client.VolumeListOptions{Filters: e.filter(service)})
	for _, v := range volumes.Items {
		if e.owns(v.Labels, service) { // podman lists a volume that matches any one filter
			names = append(names, strings.TrimPrefix(v.Name, e.scoped(service, "")))
		}
	}
	slices.Sort(names)
	return names, plain(err)
}

// RemoveVolumes implements runtime.Runtime.
func (e *Engine) RemoveVolumes(ctx context.Context, service string) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	names, err := e.Volumes(ctx, service)
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = e.api.VolumeRemove(ctx, e.scoped(service, names[i]), client.VolumeRemoveOptions{})
	}
	return plain(err)
}
