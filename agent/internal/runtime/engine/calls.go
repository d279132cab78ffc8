package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/sockets"
)

// The call helper is one container for the whole node, which is on the network of each service. See package calls.

func (e *Engine) callHelperName() string {
	return fmt.Sprintf("mcp-calls-%.4x", sha256.Sum256([]byte(e.scoped())))
}

func (e *Engine) callHelperImage() string { return localRegistry + "/" + e.callHelperName() + ":empty" }

// JoinCallHelper has the call helper run, sharing a folder with the agent, and be on a service's network. It returns that one's subnet.
// Its error is runtime.ErrNotFound if the service has no network.
func (e *Engine) JoinCallHelper(ctx context.Context, service, folder string) (netip.Prefix, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout) // else it may be left half made
	defer cancel()
	e.networks.RLock()
	defer e.networks.RUnlock()
	name := e.scoped(service)
	found, err := e.inspectNetwork(ctx, name)
	if err != nil {
		return netip.Prefix{}, plain(err)
	}
	subnet := subnetOf(found)
	endpoint, err := e.callHelperEndpoint(ctx, subnet)
	if err != nil {
		return netip.Prefix{}, err
	}

	err = e.putCallHelperOn(ctx, name, endpoint, folder)
	if isAddressTaken(err) { // podman has it down as an earlier helper's, so it must choose another
		err = e.putCallHelperOn(ctx, name, new(network.EndpointSettings), folder)
	}
	if err != nil {
		return netip.Prefix{}, errors.New(plain(err).Error()) // whatever is missing, it is not the network
	}
	return subnet.prefix, nil
}

func (e *Engine) putCallHelperOn(ctx context.Context, networkName string, endpoint *network.EndpointSettings, folder string) error {
	helper, err := e.findCallHelper(ctx)
	switch {
	case err != nil:
		return err
	case helper == nil || !helper.State.Running:
		return e.startCallHelper(ctx, folder, networkName, endpoint)
	case helper.NetworkSettings.Networks[networkName] != nil:
		return nil
	}
	_, err = e.api.NetworkConnect(ctx, networkName, client.NetworkConnectOptions{Container: helper.ID, EndpointConfig: endpoint})
	if isAddressTaken(err) {
		// Podman 4 still has the helper down as connected. This undoes that, though it then fails on the missing interface.
		_, _ = e.api.NetworkDisconnect(ctx, networkName, client.NetworkDisconnectOptions{Container: helper.ID})
	}
	return err
}

// findCallHelper returns nil if there is no helper.
//
// Podman records a change to a running container's networks in two steps. If it dies between them, it refuses to describe
// that container from then on. Such a helper is removed, and the next Join makes a new one.
func (e *Engine) findCallHelper(ctx context.Context) (*container.InspectResponse, error) {
	found, err := e.api.ContainerInspect(ctx, e.callHelperName(), client.ContainerInspectOptions{})
	switch {
	case err == nil:
		return &found.Container, nil
	case strings.Contains(err.Error(), "network inspection mismatch"), halfRemovedID(err) != "":
		return nil, e.removeCallHelper(ctx)
	}
	return nil, plain(ignoreMissing(err))
}

// callHelperEndpoint keeps the helper's addresses the same under podman, which would go round the whole subnet. Docker does so itself.
func (e *Engine) callHelperEndpoint(ctx context.Context, s subnet) (*network.EndpointSettings, error) {
	dialect, err := e.transport.dialect(ctx)
	if err != nil {
		return nil, plain(err)
	}
	endpoint := new(network.EndpointSettings)
	s.isChoosable = dialect.podman
	if ip, ok := s.address(s.size() * 3 / 4); ok { // just below the addresses of names
		pinAddress(endpoint, ip, dialect.podman)
	}
	return endpoint, nil
}

// startCallHelper makes the helper anew, since one that has stopped may have an old program, or networks that are gone.
func (e *Engine) startCallHelper(ctx context.Context, folder, firstNetwork string, endpoint *network.EndpointSettings) error {
	if err := e.removeCallHelper(ctx); err != nil {
		return err
	}
	if err := e.importEmpty(ctx, e.callHelperImage()); err != nil {
		return err
	}
	config, host, err := e.socketHelper(e.callHelperImage(), folder)
	if err != nil {
		return err
	}
	host.NetworkMode, host.CapAdd = container.NetworkMode(firstNetwork), []string{"NET_ADMIN"}
	host.Sysctls = map[string]string{"net.ipv4.ip_forward": "0"} // it must not lead from one service's network into another's
	created, err := e.api.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: e.callHelperName(), Config: config, HostConfig: host,
		NetworkingConfig: &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{firstNetwork: endpoint}},
	})
	if err != nil {
		return err
	}
	_, err = e.api.ContainerStart(ctx, created.ID, client.ContainerStartOptions{}) // not Start: calls must not wait for a lost address
	return err
}

// socketHelper describes a container that runs the helper of package sockets.
func (e *Engine) socketHelper(image, folder string) (*container.Config, *container.HostConfig, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	config := &container.Config{
		Image: image, Entrypoint: []string{sockets.Program}, User: "0:0", WorkingDir: "/", Env: []string{"GOMAXPROCS=1"},
		Labels: e.labels(""), Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
	}
	host := &container.HostConfig{
		Binds:       []string{self + ":" + sockets.Program + ":ro", folder + ":" + sockets.Folder},
		SecurityOpt: []string{"label=disable"}, LogConfig: logLimits,
	}
	return config, host, nil
}

// RemoveCallHelper removes the call helper and its image, if they are there.
func (e *Engine) RemoveCallHelper(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	e.networks.Lock()
	defer e.networks.Unlock()
	return e.removeCallHelper(ctx)
}

func (e *Engine) removeCallHelper(ctx context.Context) error {
	if err := e.removeHelper(ctx, e.callHelperName()); err != nil {
		return err
	}
	_, err := e.api.ImageRemove(ctx, e.callHelperImage(), client.ImageRemoveOptions{})
	return plain(ignoreMissing(err))
}

// partCallHelper takes the call helper off a service's network, and removes it with its last. The caller has locked networks.
func (e *Engine) partCallHelper(ctx context.Context, service string) error {
	helper, err := e.findCallHelper(ctx)
	if helper == nil {
		return err
	}
	name, networks := e.scoped(service), helper.NetworkSettings.Networks
	switch {
	case !helper.State.Running:
		return e.removeCallHelper(ctx)
	case networks[name] == nil:
		return nil
	case len(networks) == 1:
		return e.removeCallHelper(ctx)
	}
	_, err = e.api.NetworkDisconnect(ctx, name, client.NetworkDisconnectOptions{Container: helper.ID})
	return plain(err)
}
