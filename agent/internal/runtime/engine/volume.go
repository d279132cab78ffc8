package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
)

// binds returns an instance's mounts in the engine's form, and makes its named volumes.
func (e *Engine) binds(ctx context.Context, s runtime.Spec) ([]string, error) {
	var binds []string
	for _, m := range s.Definition.Mounts() {
		source := m.Source
		if !m.IsHostPath() {
			source = e.scoped(s.Service, m.Source)
			// Both engines answer with the volume if it is there already.
			if _, err := e.api.VolumeCreate(ctx, client.VolumeCreateOptions{Name: source, Labels: e.labels(s.Service)}); err != nil {
				return nil, fmt.Errorf("create volume %s: %w", m.Source, plain(err))
			}
		}
		binds = append(binds, strings.TrimSuffix(source+":"+m.Target+":"+strings.Join(m.Options, ","), ":"))
	}
	return binds, nil
}

// RemoveVolumes implements runtime.Runtime.
func (e *Engine) RemoveVolumes(ctx context.Context, service string) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	volumes, err := e.api.VolumeList(ctx, client.VolumeListOptions{Filters: e.filter(service)})
	if err != nil {
		return nil, plain(err)
	}
	for _, v := range volumes.Items {
		if !e.owns(v.Labels, service) { // podman lists a volume that matches any one filter
			continue
		}
		if _, err := e.api.VolumeRemove(ctx, v.Name, client.VolumeRemoveOptions{}); err != nil {
			return names, plain(err)
		}
		names = append(names, strings.TrimPrefix(v.Name, e.scoped(service, "")))
	}
	return names, nil
}
