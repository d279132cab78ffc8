package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects/spec"
)

// logLimits bound a container's log. Both engines take this driver's name.
var logLimits = container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "10m", "max-file": "2"}}

// Create implements runtime.Runtime.
func (e *Engine) Create(ctx context.Context, s runtime.Spec) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	e.networks.RLock()
	defer e.networks.RUnlock()

	dialect, err := e.transport.dialect(ctx)
	if err != nil {
		return "", plain(err)
	}
	opts := client.ContainerCreateOptions{Name: s.Name, Config: e.config(s), HostConfig: hostConfig(s)}
	if requests := opts.HostConfig.DeviceRequests; len(requests) > 0 && !dialect.takesCDI() {
		return "", fmt.Errorf("the CDI device %s needs podman 5.4 or Docker 25; upgrade the engine, or list the device's paths", requests[0].DeviceIDs[0])
	}
	opts.HostConfig.Binds, err = e.binds(ctx, s)
	if err != nil {
		return "", err
	}

	own, err := e.setNetwork(ctx, s, dialect.podman, &opts)
	if err != nil {
		return "", err
	}
	if s.Binds != nil && s.Definition.Network != spec.NetworkNone {
		binds, hosts, err := s.Binds(own)
		if err != nil {
			return "", err
		}
		opts.HostConfig.Binds = append(opts.HostConfig.Binds, binds...)
		if hosts {
			opts.HostConfig.ExtraHosts = nil
		}
	}

	created, err := e.api.ContainerCreate(ctx, opts)
	if err != nil {
		return "", plain(err)
	}
	if shared := s.Definition.SharedNetwork(); shared != "" { // Docker before 25 takes only one network at creation
		if err := e.join(ctx, created.ID, shared, s); err != nil {
			return "", errors.Join(err, e.Remove(ctx, created.ID))
		}
	}
	return created.ID, nil
}

// setNetwork puts a container on the network that it is to start with.
func (e *Engine) setNetwork(ctx context.Context, s runtime.Spec, podman bool, opts *client.ContainerCreateOptions) (runtime.Network, error) {
	c := s.Definition
	if c.Network == spec.NetworkHost || c.Network == spec.NetworkNone {
		opts.HostConfig.NetworkMode = container.NetworkMode(c.Network)
		return runtime.Network{Gateway: netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
	}
	name := e.scoped(s.Service)
	private, err := e.ensurePrivateNetwork(ctx, s.Service, podman)
	if err != nil {
		return runtime.Network{}, err
	}
	own := runtime.Network{Gateway: private.gateway, Names: map[netip.Addr][]string{}}
	for host, names := range s.Names {
		if ip, ok := private.address(host); ok {
			own.Names[ip] = names
		}
	}
	if !c.HasOwnAddress() {
		opts.HostConfig.NetworkMode = container.NetworkMode(joinedMode(s, c.Network))
		return own, nil
	}

	endpoint := new(network.EndpointSettings)
	if s.Run == nil { // nothing should reach a run in the component's place
		endpoint.Aliases = aliasesOf(s)
	}
	if ip, ok := private.address(s.Host); ok {
		pinAddress(endpoint, ip, podman)
	}
	opts.HostConfig.NetworkMode = container.NetworkMode(name)
	opts.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{name: endpoint}}
	ports, err := e.portsToPublish(ctx, s)
	publish(ports, *opts)
	return own, err
}

// aliasesOf has each name in lower case too, since podman's DNS server tells capitals apart.
func aliasesOf(s runtime.Spec) (aliases []string) {
	for _, name := range slices.Concat([]string{s.Component, s.Definition.Hostname}, s.Definition.Aliases) {
		if name != "" {
			aliases = append(aliases, name, strings.ToLower(name))
		}
	}
	slices.Sort(aliases)
	return slices.Compact(aliases)
}

// joinedMode writes "component:NAME" as an engine does. Any other mode is the engine's already.
func joinedMode(s runtime.Spec, mode string) string {
	if name, ok := strings.CutPrefix(mode, spec.ComponentPrefix); ok {
		return "container:" + s.Joined[name]
	}
	return mode
}

func (e *Engine) config(s runtime.Spec) *container.Config {
	c := s.Definition
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	maps.Copy(labels, e.labels(s.Service))
	marks, _ := json.Marshal(s.Marks)
	labels[labelComponent], labels[labelMarks] = s.Component, string(marks)
	return &container.Config{
		Image: c.Image, Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir,
		Tty: c.TTY, OpenStdin: c.StdinOpen, StdinOnce: isAttached(s), Labels: labels, Hostname: s.Hostname, StopSignal: c.StopSignal,
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}}, // the agent runs it
	}
}

func isAttached(s runtime.Spec) bool { return s.Run != nil && s.Run.Attached }

func hostConfig(s runtime.Spec) *container.HostConfig {
	c := s.Definition
	host := &container.HostConfig{
		LogConfig: logLimits, GroupAdd: c.GroupAdd, CapAdd: c.CapAdd, CapDrop: c.CapDrop, SecurityOpt: c.SecurityOpt,
		ReadonlyRootfs: c.ReadOnly, ShmSize: int64(c.ShmSize), Tmpfs: map[string]string{},
		Privileged: c.Privileged, Sysctls: c.Sysctls,
		PidMode: container.PidMode(joinedMode(s, c.PID)), IpcMode: container.IpcMode(joinedMode(s, c.IPC)),
	}
	if isAttached(s) { // what passes through may be a dump of any size
		host.LogConfig = container.LogConfig{Type: "none"}
	}
	if c.Init {
		host.Init = new(true)
	}
	for _, server := range c.DNS {
		host.DNS = append(host.DNS, netip.MustParseAddr(server))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ulimits)) {
		soft, hard, _ := spec.ParseLimit(c.Ulimits[name]) // it has been validated
		host.Ulimits = append(host.Ulimits, &container.Ulimit{Name: name, Soft: soft, Hard: hard})
	}
	host.Memory = int64(c.Memory)
	if c.CPUs > 0 { // podman's API ignores NanoCPUs
		host.CPUPeriod = 100_000
		host.CPUQuota = int64(c.CPUs * float64(host.CPUPeriod))
	}
	for _, text := range c.Tmpfs {
		path, options, _ := strings.Cut(text, ":")
		host.Tmpfs[path] = options
	}
	for _, text := range c.ExtraHosts {
		name, ip := spec.SplitExtraHost(text)
		host.ExtraHosts = append(host.ExtraHosts, name+":"+ip)
	}
	for _, d := range c.DeviceList() {
		if d.IsCDI() {
			host.DeviceRequests = append(host.DeviceRequests, container.DeviceRequest{Driver: "cdi", DeviceIDs: []string{d.Source}})
			continue
		}
		host.Devices = append(host.Devices,
			container.DeviceMapping{PathOnHost: d.Source, PathInContainer: d.Target, CgroupPermissions: d.Permissions})
	}
	return host
}
