package engine

import (
	"context"
	"encoding/json"
	"net/netip"
	"net/url"

	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
)

// Both engines keep the containers of one network out of another, which a route's from relies on. But podman's service
// forgets that about each network which it has described in Docker's API. So podman is asked in its own.

type podmanNetwork struct {
	Name    string
	Labels  map[string]string
	Subnets []struct {
		Subnet  netip.Prefix
		Gateway netip.Addr
	}
}

func (p podmanNetwork) asDockers() network.Network {
	n := network.Network{Name: p.Name, Labels: p.Labels}
	for _, s := range p.Subnets {
		n.IPAM.Config = append(n.IPAM.Config, network.IPAMConfig{Subnet: s.Subnet, Gateway: s.Gateway})
	}
	return n
}

func (e *Engine) inspectNetwork(ctx context.Context, name string) (network.Network, error) {
	dialect, err := e.transport.dialect(ctx)
	if err != nil {
		return network.Network{}, err
	}
	if !dialect.podman {
		found, err := e.api.NetworkInspect(ctx, name, client.NetworkInspectOptions{})
		return found.Network.Network, err
	}
	var found podmanNetwork
	err = e.askPodman(ctx, "/networks/"+url.PathEscape(name)+"/json", &found)
	return found.asDockers(), err
}

func (e *Engine) listNetworks(ctx context.Context) (networks []network.Network, _ error) {
	dialect, err := e.transport.dialect(ctx)
	if err != nil {
		return nil, err
	}
	if !dialect.podman {
		found, err := e.api.NetworkList(ctx, client.NetworkListOptions{Filters: e.filter("")})
		for _, n := range found.Items {
			networks = append(networks, n.Network)
		}
		return networks, err
	}
	var found []podmanNetwork
	err = e.askPodman(ctx, "/networks/json", &found)
	for _, n := range found {
		networks = append(networks, n.asDockers())
	}
	return networks, err
}

func (e *Engine) askPodman(ctx context.Context, path string, answer any) error {
	res, err := e.transport.get(ctx, libpodPath+path)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	return json.NewDecoder(res.Body).Decode(answer)
}
