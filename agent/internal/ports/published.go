package ports

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// publishedWait is how long the ports of instances that are ready get to answer.
const publishedWait = 10 * time.Second

// A connection counts once it has stayed open this long. Under a rootless engine, several programs must each pass a refusal on.
const (
	engineGrace   = 150 * time.Millisecond
	rootlessGrace = time.Second
)

const retryPause = 250 * time.Millisecond

// Low returns those of a component's ports that a rootless engine may not open, and that the agent opens for it.
func Low(c *plan.Component) []spec.HostPort {
	if c.OnHostNetwork() {
		return nil
	}
	first := 1024
	text, err := os.ReadFile("/proc/sys/net/ipv4/ip_unprivileged_port_start")
	if err == nil {
		first, _ = strconv.Atoi(strings.TrimSpace(string(text)))
	}
	return slices.DeleteFunc(c.HostPorts(), func(port spec.HostPort) bool { return port.Host >= first })
}

// Forwards returns the low ports of the instances that run.
func Forwards(instances []*plan.Instance) []proxy.Forward {
	var forwards []proxy.Forward
	for _, inst := range instances {
		for _, port := range inst.Ports {
			if inst.Running && port.Front.IsValid() {
				to := netip.AddrPortFrom(loopback, uint16(port.Node))
				forwards = append(forwards, proxy.Forward{From: port.Front, To: to, UDP: port.UDP})
			}
		}
	}
	return forwards
}

// Published says where the ports of a workload on this node are reached.
func Published(node string, w *subjects.Workload) (all []subjects.PublishedPort) {
	for _, c := range plan.Components(w) {
		if !c.PublishesPorts() {
			continue
		}
		for _, text := range c.Ports {
			ports := spec.Component{Ports: []string{text}}.HostPorts()
			first := ports[0]
			if first.IP.IsUnspecified() {
				first.IP = cmp.Or(ownAddress(), first.IP)
			}
			all = append(all, subjects.PublishedPort{Node: node, Component: c.Name, Count: len(ports), Protocol: first.Protocol,
				Address: netip.AddrPortFrom(first.IP, uint16(first.Host))})
		}
	}
	return all
}

// ownAddress returns the node's address on its default route, if it has one. That sends nothing.
func ownAddress() netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.1:9")))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
}

// Dead connects to each TCP port that the components publish, and warns of those that do not answer.
// That is no failure, since an app need not use every port that it is given.
func Dead(ctx context.Context, all []*plan.Component, rootless bool) []string {
	grace := engineGrace
	if rootless {
		grace = rootlessGrace
	}
	var warnings []string
	var noting sync.Mutex
	var trying sync.WaitGroup
	for _, c := range all {
		for _, port := range c.HostPorts() {
			if !c.PublishesPorts() || port.Protocol != "tcp" {
				continue
			}
			trying.Go(func() {
				if warning := awaitPublished(ctx, c.Name, port, grace); warning != "" {
					noting.Lock()
					defer noting.Unlock()
					warnings = append(warnings, warning)
				}
			})
		}
	}
	trying.Wait()
	slices.Sort(warnings)
	return warnings
}

// awaitPublished returns a warning unless a port answers in time.
func awaitPublished(ctx context.Context, component string, port spec.HostPort, grace time.Duration) string {
	deadline := time.Now().Add(publishedWait)
	err := tryPublished(ctx, port, grace)
	for err != nil && time.Now().Before(deadline) && bus.Sleep(ctx, retryPause) {
		err = tryPublished(ctx, port, grace)
	}
	switch {
	case err == nil:
		return ""
	case errors.Is(err, errUnclaimed):
		return fmt.Sprintf("port %s of %s is dead: %v; mcp restart publishes it anew", port.Address(), component, err)
	}
	return fmt.Sprintf("port %s of %s does not answer (%v); see that the app listens on port %d of every address",
		port.Address(), component, err, port.Container)
}

var errUnclaimed = errors.New("the engine holds it, and passes nothing on")

func tryPublished(ctx context.Context, port spec.HostPort, grace time.Duration) error {
	if port.IP.IsUnspecified() {
		port.IP = loopback
	}
	conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", port.Address())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := tcp.StaysOpen(conn, grace); err != nil {
		return err
	}
	// Podman keeps a port from others by listening on it, so a connection stays open
	// even if no rule leads it to the container.
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(name) // a kernel need not have IPv6
		if isUnaccepted(string(table), port.Host, conn.LocalAddr().(*net.TCPAddr).Port) {
			return errUnclaimed
		}
	}
	return nil
}

// isUnaccepted reports whether the kernel's table of sockets has a connection between two ports that no program has taken.
func isUnaccepted(table string, serverPort, clientPort int) bool {
	const local, remote, state, inode, established = 1, 2, 3, 9, "01"
	for line := range strings.Lines(table) {
		f := strings.Fields(line)
		if len(f) > inode && f[state] == established && f[inode] == "0" &&
			strings.HasSuffix(f[local], fmt.Sprintf(":%04X", serverPort)) &&
			strings.HasSuffix(f[remote], fmt.Sprintf(":%04X", clientPort)) {
			return true
		}
	}
	return false
}
