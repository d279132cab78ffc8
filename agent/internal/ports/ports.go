// Package ports chooses the loopback ports of instances, and tries those that a definition names.
package ports

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects/spec"
)

// The agent chooses ports below the range that Linux uses for outgoing connections.
const (
	firstPort    = 20000
	portCount    = 12000
	portAttempts = 1000
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A Pool keeps a port for its instance while that is stopped or not yet
// listening, so that no route can come to lead to another service.
type Pool struct {
	mu    sync.Mutex
	taken map[string][]int // by service
}

// Set gives a service the ports of its instances, and no others.
func (pool *Pool) Set(service string, instances []*plan.Instance) {
	var ports []int
	for _, inst := range instances {
		for _, port := range inst.Ports {
			ports = append(ports, port.Node)
		}
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.taken == nil {
		pool.taken = map[string][]int{}
	}
	pool.taken[service] = ports
}

// Choose finds ports for a component's sockets, and to stand behind its low ports.
// They are the service's from one Set, which must have come, to the next.
func (pool *Pool) Choose(service string, c *plan.Component, low []spec.HostPort) (map[string]runtime.Port, error) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	ports := map[string]runtime.Port{}
	for name, s := range c.Sockets {
		if s.Fixed != 0 && c.OnHostNetwork() {
			ports[name] = runtime.Port{Node: s.Fixed, Instance: s.Fixed, UDP: s.UDP}
			continue
		}
		port, err := pool.take(service, s.Protocol())
		if err != nil {
			return nil, err
		}
		ports[name] = runtime.Port{Node: port, Instance: cmp.Or(s.Fixed, port), UDP: s.UDP}
	}
	for _, front := range low {
		port, err := pool.take(service, front.Protocol)
		if err != nil {
			return nil, err
		}
		ports[front.Address()+"/"+front.Protocol] = runtime.Port{
			Node: port, Instance: front.Container,
			Front: netip.AddrPortFrom(front.IP, uint16(front.Host)), UDP: front.Protocol == "udp",
		}
	}
	return ports, nil
}

// take is called with mu held.
func (pool *Pool) take(service, protocol string) (int, error) {
search:
	for range portAttempts {
		port := firstPort + rand.N(portCount)
		for _, taken := range pool.taken {
			if slices.Contains(taken, port) {
				continue search
			}
		}
		if tryPort(spec.HostPort{Host: port, IP: netip.IPv4Unspecified(), Protocol: protocol}) == nil {
			pool.taken[service] = append(pool.taken[service], port)
			return port, nil
		}
	}
	return 0, fmt.Errorf("no port from %d to %d is free", firstPort, firstPort+portCount-1)
}

// Free reports whether the ports of a stopped instance are still unused.
func Free(ports map[string]runtime.Port) bool {
	for _, port := range ports {
		if tryPort(spec.HostPort{IP: loopback, Host: port.Node, Protocol: port.Protocol()}) != nil {
			return false
		}
	}
	return true
}

// CheckFixed makes sure that the ports which a definition names are free.
func CheckFixed(c *plan.Component) error {
	ports := c.HostPorts()
	for _, s := range c.Sockets {
		if s.Fixed != 0 && c.OnHostNetwork() {
			ports = append(ports, spec.HostPort{IP: loopback, Host: s.Fixed, Protocol: s.Protocol()})
		}
	}
	for _, port := range ports {
		if err := tryPort(port); err != nil {
			return err
		}
	}
	return nil
}

func tryPort(port spec.HostPort) (err error) {
	var socket io.Closer
	if port.Protocol == "udp" {
		socket, err = net.ListenPacket("udp", port.Address())
	} else {
		socket, err = net.Listen("tcp", port.Address())
	}
	switch {
	case err == nil:
		return socket.Close()
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%s/%s is already in use on the node", port.Address(), port.Protocol)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%s is not an address of the node", port.IP)
	}
	return nil // the engine may have rights that the agent lacks
}
