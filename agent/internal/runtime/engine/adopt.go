package engine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Adopt makes a container one of a service's instances, until it is removed or the agent stops.
func (e *Engine) Adopt(id string, marks runtime.Marks) { e.adopted.Store(id, marks) }

// Describe writes a workload for containers that no mcp runs: those named, or
// else those called SERVICE or SERVICE-COMPONENT, in the order they were made.
func (e *Engine) Describe(ctx context.Context, service string, names []string) (d subjects.Described, err error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	if len(names) == 0 {
		names, err = e.namedAfter(ctx, service)
		if err != nil {
			return d, err
		}
	}
	d.Workload = subjects.Workload{Definition: &spec.Service{Name: service},
		Images: map[string]subjects.Image{}, Adopted: map[string]string{}}
	for _, name := range names {
		found, err := e.api.ContainerInspect(ctx, name, client.ContainerInspectOptions{})
		if errdefs.IsNotFound(err) {
			return d, subjects.Errorf(subjects.CodeNotFound, "there is no container %.70q", name)
		} else if err != nil {
			return d, plain(err)
		}
		if e.managed(found.Container.ID, found.Container.Config.Labels) {
			return d, subjects.Errorf(subjects.CodeRefused, "mcp already runs the container %s", name)
		}
		if err := e.describe(ctx, found.Container, &d); err != nil {
			return d, err
		}
	}
	return d, nil
}

func (e *Engine) managed(id string, labels map[string]string) bool {
	_, adopted := e.adopted.Load(id)
	return adopted || labels[labelCluster] != ""
}

func (e *Engine) namedAfter(ctx context.Context, service string) (names []string, err error) {
	list, err := e.listContainers(ctx, client.ContainerListOptions{All: true})
	if err != nil {
		return nil, plain(err)
	}
	slices.SortStableFunc(list.Items, func(a, b container.Summary) int { return cmp.Compare(a.Created, b.Created) })
	for _, c := range list.Items {
		if len(c.Names) > 0 && !e.managed(c.ID, c.Labels) &&
			strings.HasPrefix(strings.TrimPrefix(c.Names[0], "/")+"-", service+"-") {
			names = append(names, c.ID)
		}
	}
	if len(names) == 0 {
		return nil, subjects.Errorf(subjects.CodeNotFound,
			"no node holds %s, and no container that was started by hand is named %[1]s or %[1]s-COMPONENT", service)
	}
	return names, nil
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

func (e *Engine) describe(ctx context.Context, found container.InspectResponse, d *subjects.Described) error {
	inspected, err := e.api.ImageInspect(ctx, found.Image)
	if err != nil {
		return plain(err)
	}
	var defaults ocispec.ImageConfig
	if inspected.Config != nil {
		defaults = inspected.Config.ImageConfig
	}
	name := strings.TrimPrefix(found.Name, "/")
	c := componentOf(found, defaults)
	c.Name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(strings.TrimPrefix(name, d.Definition.Name+"-")), "-"), "-")

	named, _ := reference.ParseNormalizedNamed(c.Image) // for an id there is no digest to find
	image, err := e.inspect(ctx, found.Image, named)
	if err != nil {
		return err
	}
	d.Definition.Components = append(d.Definition.Components, c)
	d.Images[c.Name], d.Adopted[c.Name] = image.Image, found.ID
	if !found.State.Running {
		d.Stopped = append(d.Stopped, c.Name)
	}
	if lost := inexpressible(found); len(lost) > 0 {
		d.Warnings = append(d.Warnings, fmt.Sprintf(
			"a definition cannot say this of %s, so its next instance will lack it: %s", name, strings.Join(lost, ", ")))
	}
	return nil
}

// componentOf leaves out what the image or the engine would set anyway.
func componentOf(found container.InspectResponse, image ocispec.ImageConfig) spec.Component {
	config, host := found.Config, found.HostConfig
	c := spec.Component{Image: config.Image, TTY: config.Tty, StdinOpen: config.OpenStdin,
		Memory: spec.Size(host.Memory), ReadOnly: host.ReadonlyRootfs,
		GroupAdd: host.GroupAdd, CapAdd: host.CapAdd, CapDrop: host.CapDrop,
		SecurityOpt: host.SecurityOpt, ExtraHosts: host.ExtraHosts,
		CPUs: float64(host.NanoCPUs) / 1e9, Volumes: volumesOf(found), Ports: portsOf(found)}

	// podman 4 gives the entrypoint as one joined string, so it is cut from the real arguments.
	args := append([]string{found.Path}, found.Args...)
	if len(args) == 2 && args[0] == args[1] {
		args = args[:1] // podman repeats a lone argument
	}
	entrypoint := args[:max(len(args)-len(config.Cmd), 0)]
	if !slices.Equal(entrypoint, image.Entrypoint) {
		c.Entrypoint = entrypoint
	}
	if c.Entrypoint != nil || !slices.Equal(config.Cmd, image.Cmd) {
		c.Cmd = config.Cmd
	}
	c.Env = slices.DeleteFunc(slices.Sorted(slices.Values(config.Env)), func(v string) bool {
		return slices.Contains(image.Env, v) || engineSets.MatchString(v)
	})
	if config.User != image.User {
		c.User = config.User
	}
	if config.WorkingDir != cmp.Or(image.WorkingDir, "/") {
		c.WorkingDir = config.WorkingDir
	}
	if c.CPUs == 0 && host.CPUQuota > 0 {
		c.CPUs = float64(host.CPUQuota) / float64(cmp.Or(host.CPUPeriod, 100_000))
	}
	if host.ShmSize != 64<<20 && host.ShmSize != 65536000 {
		c.ShmSize = spec.Size(host.ShmSize)
	}
	if host.RestartPolicy.IsOnFailure() {
		c.Restart = spec.RestartOnFailure
	}
	for _, path := range slices.Sorted(maps.Keys(host.Tmpfs)) {
		c.Tmpfs = append(c.Tmpfs, strings.TrimSuffix(path+":"+host.Tmpfs[path], ":"))
	}
	for _, d := range host.Devices {
		c.Devices = append(c.Devices, d.PathOnHost+":"+d.PathInContainer)
	}
	if mode := string(host.NetworkMode); mode == spec.NetworkHost || mode == spec.NetworkNone {
		c.Network = mode
	} else if networks := networksOf(found); len(networks) > 0 {
		c.Network = networks[0]
	}
	return c
}

var engineSets = regexp.MustCompile(`^(container=podman|TERM=xterm|HOME=(/root|/)?|HOSTNAME=[0-9a-f]{12}|` +
	`PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin)$`)

func volumesOf(found container.InspectResponse) (volumes []string) {
	for _, m := range found.Mounts {
		source, options := m.Source, []string{}
		if m.Type == mount.TypeVolume {
			source, options = m.Name, []string{"external"}
		} else if m.Type != mount.TypeBind {
			continue
		}
		if !m.RW {
			options = append(options, "ro")
		}
		volumes = append(volumes, strings.TrimSuffix(source+":"+m.Destination+":"+strings.Join(options, ","), ":"))
	}
	slices.Sort(volumes)
	return volumes
}

// portsOf spells out every IP, since a definition's default is loopback and the engine's is not.
func portsOf(found container.InspectResponse) (ports []string) {
	for port, bindings := range found.HostConfig.PortBindings {
		for _, b := range bindings {
			if actual := found.NetworkSettings.Ports[port]; b.HostPort == "" && len(actual) > 0 {
				b.HostPort = actual[0].HostPort
			}
			if b.HostPort != "" {
				address := net.JoinHostPort(cmp.Or(b.HostIP, netip.IPv4Unspecified()).String(), b.HostPort)
				ports = append(ports, address+":"+strings.TrimSuffix(port.String(), "/tcp"))
			}
		}
	}
	slices.Sort(ports)
	return ports
}

func networksOf(found container.InspectResponse) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(found.NetworkSettings.Networks)), func(name string) bool {
		return slices.Contains([]string{"bridge", Podman, spec.NetworkHost, spec.NetworkNone, "slirp4netns", "pasta"}, name)
	})
}

func inexpressible(found container.InspectResponse) (lost []string) {
	host := found.HostConfig
	for setting, used := range map[string]bool{
		"privileged": host.Privileged, "the host's processes": host.PidMode.IsHost(), "the host's IPC": host.IpcMode.IsHost(),
		"another container's network": host.NetworkMode.IsContainer(), "further networks": len(networksOf(found)) > 1,
		"sysctls": len(host.Sysctls) > 0, "DNS servers": len(host.DNS) > 0, "GPUs": len(host.DeviceRequests) > 0,
		"an init process": host.Init != nil && *host.Init, "links": len(host.Links) > 0, "CPU pinning": host.CpusetCpus != "",
	} {
		if used {
			lost = append(lost, setting)
		}
	}
	slices.Sort(lost)
	return lost
}
