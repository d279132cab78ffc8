package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A HostPort is a fixed port of the node. An element of a component's ports is one, or a range of them.
type HostPort struct {
	IP        netip.Addr
	Host      int
	Container int
	Protocol  string // "tcp" or "udp"
}

// HostPorts returns the ports of a valid component.
func (c Component) HostPorts() []HostPort { return slices.Concat(parseAll(c.Ports, parseHostPorts)...) }

// Overlaps reports whether two ports cannot be bound on one node.
func (p HostPort) Overlaps(q HostPort) bool {
	return p.Host == q.Host && p.Protocol == q.Protocol && (p.IP == q.IP || p.IP.IsUnspecified() || q.IP.IsUnspecified())
}

// Address returns the IP and port on the node.
func (p HostPort) Address() string { return netip.AddrPortFrom(p.IP, uint16(p.Host)).String() }

var hostPorts = regexp.MustCompile(`^(?:(.+):)?(\d{1,5}(?:-\d{1,5})?):(\d{1,5}(?:-\d{1,5})?)(?:/(tcp|udp))?$`)

func parseHostPorts(s string) ([]HostPort, error) {
	m := hostPorts.FindStringSubmatch(strings.ToLower(s))
	if m == nil {
		return nil, fmt.Errorf(`%q is not [IP:]HOST_PORT:CONTAINER_PORT[/udp], such as "5432:5432"`, s)
	}
	ip, err := netip.ParseAddr(cmp.Or(strings.Trim(m[1], "[]"), "127.0.0.1"))
	if err != nil {
		return nil, fmt.Errorf("%q is not an IP address", m[1])
	}
	host, count, err := parseRange(m[2])
	if err != nil {
		return nil, err
	}
	container, containerCount, err := parseRange(m[3])
	if err != nil {
		return nil, err
	}
	if count != containerCount {
		return nil, fmt.Errorf("%s and %s are not as many ports", m[2], m[3])
	}
	ports := make([]HostPort, count)
	for i := range ports {
		ports[i] = HostPort{IP: ip, Host: host + i, Container: container + i, Protocol: cmp.Or(m[4], "tcp")}
	}
	return ports, nil
}

// parseRange reads PORT or FIRST-LAST.
func parseRange(text string) (first, count int, err error) {
	firstText, lastText, _ := strings.Cut(text, "-")
	first, _ = strconv.Atoi(firstText)
	last, _ := strconv.Atoi(cmp.Or(lastText, firstText))
	switch {
	case CheckPort(first) != nil:
		return 0, 0, CheckPort(first)
	case last < first:
		return 0, 0, fmt.Errorf("the range %s ends before it starts", text)
	case last-first >= maxPublished:
		return 0, 0, errTooManyPorts
	}
	return first, last - first + 1, CheckPort(last)
}

var errTooManyPorts = fmt.Errorf(`a component can publish %d ports at most; for more, write network = "host"`, maxPublished)

// CheckPort refuses a number that is not a port.
func CheckPort(port int) error {
	if port < 1 || port > 65535 {
		return fmt.Errorf("%d is not a port from 1 to 65535", port)
	}
	return nil
}

// PortVariable returns the variable that tells an instance a named route's port.
func (r Route) PortVariable() string {
	return "PORT_" + strings.ToUpper(strings.ReplaceAll(r.Name, "-", "_"))
}

// HostnameIn returns the route's hostname, which defaults to <service>.<zone>.
func (r Route) HostnameIn(service, zone string) string { return cmp.Or(r.Hostname, service+"."+zone) }

// TakesPort reports whether routes of a mode have a whole port, since their clients send no hostname.
func TakesPort(mode string) bool { return mode == ModeTCP || mode == ModeUDP }

// EdgePort returns the port on which edges serve the route if it is public.
func (r Route) EdgePort() int {
	if r.Mode == ModeL7 {
		return HTTPSPort
	}
	return r.Port
}
