package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
)

// creating is locked while a network is looked for and made: Docker before 25
// lets two networks have one name, and podman can give two the same subnet.
var creating sync.Mutex

// A subnet is the addresses of a network.
type subnet struct {
	prefix  netip.Prefix
	gateway netip.Addr
	// isChoosable says that the engine lets a container have an address of mcp's choice.
	isChoosable bool
}

func (s subnet) size() int { return 1 << (32 - s.prefix.Bits()) }

// address returns the one that a host number stands for. They count down from the top, since the engines count up.
func (s subnet) address(host int) (netip.Addr, bool) {
	if !s.isChoosable || !s.prefix.Addr().Is4() {
		return netip.Addr{}, false
	}
	size := s.size()
	if host < 1 || host > size-3 { // beside the network's, the gateway's and that for broadcasts
		return netip.Addr{}, false
	}
	return runtime.AddressIn(s.prefix, size-1-host), true
}

// addressWait is how long podman gets to free the address of a container that has exited. Another process does that, a little later.
const addressWait = 15 * time.Second

func isAddressTaken(err error) bool {
	return err != nil && strings.Contains(err.Error(), "is already allocated to container")
}

// whenAddressIsFree tries a start again while podman has the container's address down as another's.
func whenAddressIsFree(ctx context.Context, start func() error) error {
	deadline := time.Now().Add(addressWait)
	for {
		err := start()
		if !isAddressTaken(err) {
			return err
		}
		if time.Now().After(deadline) || !bus.Sleep(ctx, time.Second) {
			return fmt.Errorf("%w: %v", runtime.ErrAddressTaken, err)
		}
	}
}

// ensurePrivateNetwork makes a service's own network if it is missing.
//
// The first release let Docker choose the subnet, and containers on such a network cannot have fixed addresses. It is
// made anew once no container is on it.
func (e *Engine) ensurePrivateNetwork(ctx context.Context, service string, podman bool) (subnet, error) {
	creating.Lock()
	defer creating.Unlock()
	name := e.scoped(service)
	found, err := e.ensureNetwork(ctx, name, service)
	if err != nil {
		return subnet{}, err
	}
	if !podman && found.Labels[labelOwnSubnet] == "" {
		removed, err := e.removeIfUnused(ctx, name)
		if !removed {
			return subnetOf(found), err
		}
		if found, err = e.ensureNetwork(ctx, name, service); err != nil {
			return subnet{}, err
		}
	}
	s := subnetOf(found)
	s.isChoosable = true
	return s, nil
}

func pinAddress(endpoint *network.EndpointSettings, ip netip.Addr, podman bool) {
	endpoint.IPAMConfig = &network.EndpointIPAMConfig{IPv4Address: ip}
	if podman { // else the others would send to the last holder's for a while. Docker sees to that itself.
		endpoint.MacAddress = append([]byte{0x02, 0x42}, ip.AsSlice()...)
	}
}

func subnetOf(n network.Network) subnet {
	for _, config := range n.IPAM.Config {
		if config.Subnet.Addr().Is4() {
			return subnet{prefix: config.Subnet, gateway: cmp.Or(config.Gateway, config.Subnet.Addr().Next())}
		}
	}
	return subnet{}
}

// ensureNetwork is called with creating locked. A shared network has no service.
func (e *Engine) ensureNetwork(ctx context.Context, name, service string) (network.Network, error) {
	found, err := e.inspectNetwork(ctx, name)
	// Docker also takes a name such as "db" for the start of an id.
	if errdefs.IsNotFound(err) || errdefs.IsInvalidArgument(err) || err == nil && found.Name != name {
		if err = e.createNetwork(ctx, name, service); err == nil {
			found, err = e.inspectNetwork(ctx, name)
		}
	}
	if err != nil {
		return found, fmt.Errorf("create network %s: %w", name, plain(err))
	}
	return found, nil
}

// subnetTries bounds how often a subnet is chosen anew because another of Docker's clients took it first.
const subnetTries = 5

func (e *Engine) createNetwork(ctx context.Context, name, service string) error {
	dialect, err := e.transport.dialect(ctx)
	if err != nil {
		return err
	}
	opts := client.NetworkCreateOptions{Driver: "bridge", Labels: e.labels(service)}
	if dialect.podman {
		_, err := e.api.NetworkCreate(ctx, name, opts)
		return err
	}
	for try := 1; ; try++ {
		prefix, err := e.chooseSubnet(ctx)
		if err != nil {
			return err
		}
		opts.Labels[labelOwnSubnet] = prefix.String()
		opts.IPAM = &network.IPAM{Config: []network.IPAMConfig{{Subnet: prefix, Gateway: runtime.AddressIn(prefix, 1)}}}
		_, err = e.api.NetworkCreate(ctx, name, opts)
		isTaken := err != nil && strings.Contains(err.Error(), "overlap")
		if !isTaken || try == subnetTries {
			return err
		}
		// Docker lists the other client's network only when it is whole.
		if !bus.Sleep(ctx, time.Second) {
			return err
		}
	}
}

// join puts a container on a shared network too.
func (e *Engine) join(ctx context.Context, id, name string, s runtime.Spec) error {
	creating.Lock()
	_, err := e.ensureNetwork(ctx, name, "")
	creating.Unlock()
	if err != nil {
		return err
	}
	endpoint := new(network.EndpointSettings)
	if s.Run == nil {
		endpoint.Aliases = []string{s.Service + "-" + s.Component}
	}
	_, err = e.api.NetworkConnect(ctx, name, client.NetworkConnectOptions{Container: id, EndpointConfig: endpoint})
	if err != nil {
		return fmt.Errorf("join network %s: %w", name, plain(err))
	}
	return nil
}

// Release implements runtime.Runtime. It removes the service's network, and any
// shared one that this node made and that no container is on.
func (e *Engine) Release(ctx context.Context, service string) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	e.networks.Lock()
	defer e.networks.Unlock()
	if err := e.partCallHelper(ctx, service); err != nil {
		return err
	}
	networks, err := e.listNetworks(ctx)
	if err != nil {
		return plain(err)
	}
	var errs []error
	for _, n := range networks {
		if !e.owns(n.Labels, service) && !e.owns(n.Labels, "") {
			continue
		}
		_, err := e.removeIfUnused(ctx, n.Name)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// removeIfUnused removes a network that no container is on, running or not.
func (e *Engine) removeIfUnused(ctx context.Context, name string) (removed bool, _ error) {
	attached := make(client.Filters).Add("network", name)
	users, err := e.listContainers(ctx, client.ContainerListOptions{All: true, Filters: attached})
	if err != nil || len(users.Items) > 0 {
		return false, plain(ignoreMissing(err))
	}
	_, err = e.api.NetworkRemove(ctx, name, client.NetworkRemoveOptions{})
	return err == nil, plain(ignoreMissing(err))
}
