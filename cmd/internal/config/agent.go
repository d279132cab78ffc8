package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/metacircular/mcp/agent"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects/spec"
)

// Agent is mcp-agent.toml.
type Agent struct {
	Master Endpoint `toml:"master"`
	Node   struct {
		Endpoint
		Bind      string   `toml:"bind"`
		Listen    string   `toml:"listen"`
		Dir       string   `toml:"dir"`
		PublicIPs []string `toml:"public_ips"`
	} `toml:"node"`
	Runtime struct {
		Kind      string `toml:"kind"`
		Socket    string `toml:"socket"`
		AllowExec bool   `toml:"allow_exec"`
	} `toml:"runtime"`
	Proxy struct {
		PortMap         map[string]int `toml:"port_map"`
		InternalCIDRs   []string       `toml:"internal_cidrs"`
		TrustedProxies  []string       `toml:"trusted_proxies"`
		MaxConnections  int            `toml:"max_connections"`
		TunnelAddresses []string       `toml:"tunnel_addresses"`
	} `toml:"proxy"`
	Logs struct {
		MaxSize spec.Size     `toml:"max_size"`
		MaxAge  spec.Duration `toml:"max_age"`
	} `toml:"service_logs"`
	Metrics Metrics `toml:"metrics"`
	Log     Log     `toml:"log"`

	portMap  map[int]int
	internal []netip.Prefix
	trusted  []netip.Prefix
	public   []netip.Addr
}

// privateCIDRs are the private ranges and the one that overlay networks use.
var privateCIDRs = []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"}

const minLogSize = 64 << 10

// LoadAgent reads an agent's file.
func LoadAgent(path string) (*Agent, error) {
	c := new(Agent)
	c.Proxy.InternalCIDRs = append([]string{"127.0.0.0/8", "::1/128"}, privateCIDRs...)
	c.Proxy.MaxConnections = defaultMaxConnections()
	f, err := read(path, c, "MCP_AGENT")
	if err != nil {
		return nil, err
	}
	f.endpoint("master", c.Master)
	if len(c.Master.All()) == 0 {
		f.Add("master.address", "is required; mcp-agent join writes it")
	}
	c.completeNode(f)
	f.metrics(c.Metrics)
	c.Runtime.Kind = cmp.Or(strings.ToLower(c.Runtime.Kind), "auto")
	f.check("runtime.kind", CheckRuntime(c.Runtime.Kind))
	c.Runtime.Socket, err = SocketURL(c.Runtime.Socket)
	f.check("runtime.socket", err)

	c.internal, c.portMap = f.cidrs("proxy.internal_cidrs", c.Proxy.InternalCIDRs), map[int]int{}
	for i, text := range c.Proxy.TrustedProxies {
		prefix, err := spec.ParseRange(strings.TrimSpace(text))
		f.check(fmt.Sprintf("proxy.trusted_proxies[%d]", i), err)
		c.trusted = append(c.trusted, prefix)
	}
	for from, to := range c.Proxy.PortMap {
		port, _ := strconv.Atoi(from)
		if from != "*" && spec.CheckPort(port) != nil || to != 0 && (from == "*" || spec.CheckPort(to) != nil) {
			f.Add("proxy.port_map."+from, `must map a port to a port, or to 0 for any free one; "*" = 0 stands for all others`)
		}
		c.portMap[port] = to
	}
	if size := c.Logs.MaxSize; size != 0 && size < minLogSize {
		f.Add("service_logs.max_size", "must be at least 64KiB")
	}
	if c.Proxy.MaxConnections < 2 {
		f.Add("proxy.max_connections", "must be at least 2")
	}
	for i, address := range c.Proxy.TunnelAddresses {
		f.check(fmt.Sprintf("proxy.tunnel_addresses[%d]", i), bus.CheckAddress(address))
	}
	return c, f.Err()
}

// defaultMaxConnections leaves file descriptors for each connection's other side, and for the agent's own work.
func defaultMaxConnections() int {
	const most = 8192
	files := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // else that is assumed
	return int(min(files.Cur/4, most))
}

func (c *Agent) completeNode(f *file) {
	n := &c.Node
	n.Dir = f.path(cmp.Or(n.Dir, "."))
	f.endpoint("node", n.Endpoint)
	f.check("node.bind", CheckBind(n.Bind))
	for i, text := range n.PublicIPs {
		ip, err := netip.ParseAddr(text)
		c.public = append(c.public, ip.Unmap())
		if err != nil {
			f.Add(fmt.Sprintf("node.public_ips[%d]", i), fmt.Sprintf("%q is not an IP address", text))
		}
	}
	switch addresses := n.All(); {
	case n.Listen != "":
		f.check("node.listen", CheckListen(n.Listen))
	case len(addresses) > 0:
		_, port := Split(addresses[0])
		n.Listen = Join(n.Bind, port)
	case net.ParseIP(n.Bind).IsLoopback():
		n.Listen = Join(n.Bind, NodePort)
	default:
		n.Listen = Join("127.0.0.1", NodePort)
	}
}

func (f *file) cidrs(key string, texts []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for i, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			f.Add(fmt.Sprintf("%s[%d]", key, i), fmt.Sprintf(`%q is not a range of addresses, such as "10.0.0.0/8"`, text))
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes
}

// CheckRuntime refuses what is not a kind of runtime.
func CheckRuntime(kind string) error {
	if !slices.Contains([]string{"auto", "podman", "docker", "process"}, kind) {
		return fmt.Errorf("%q is not one of: auto, podman, docker, process", kind)
	}
	return nil
}

// CheckBind refuses what is neither empty nor an IP address.
func CheckBind(ip string) error {
	if ip != "" && net.ParseIP(ip) == nil {
		return fmt.Errorf("%q is not an IP address", ip)
	}
	return nil
}

// SocketURL returns an engine's socket as a URL. It must be on this machine, whose loopback the proxy dials.
func SocketURL(socket string) (string, error) {
	if socket == "" {
		return "", nil
	}
	path := strings.TrimPrefix(socket, "unix://")
	if !filepath.IsAbs(path) {
		return "", fmt.Errorf("%q is not a socket on this machine, such as unix:///run/podman/podman.sock", socket)
	}
	return "unix://" + path, nil
}

// Config returns what the agent runs with, but for its log and version.
func (c *Agent) Config() agent.Config {
	return agent.Config{Dir: c.Node.Dir, Masters: c.Master.All(), Addresses: c.Node.All(), Listen: c.Node.Listen, Bind: c.Node.Bind,
		Runtime: agent.Runtime(c.Runtime), PortMap: c.portMap, InternalCIDRs: c.internal, TrustedProxies: c.trusted,
		MaxConnections: c.Proxy.MaxConnections, TunnelAddresses: c.Proxy.TunnelAddresses, PublicIPs: c.public,
		LogSize: int64(c.Logs.MaxSize), LogAge: time.Duration(c.Logs.MaxAge)}
}
