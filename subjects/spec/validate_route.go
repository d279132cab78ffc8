package spec

import (
	"slices"
	"strings"
)

// claims are the ports and names that earlier parts of a definition took.
type claims struct {
	ports     map[int][]HostPort
	listeners map[int]string // TCP port to mode
	udpPorts  []int
	names     map[listenedName][]Route
}

type listenedName struct {
	hostname string
	port     int
	onEdge   bool
}

// takeName reports whether a route's path of a name was free. Only l7 routes share a name.
func (t *claims) takeName(name listenedName, r Route) (free bool) {
	if t.names == nil {
		t.names = map[listenedName][]Route{}
	}
	free = !slices.ContainsFunc(t.names[name], func(other Route) bool {
		return strings.EqualFold(other.Path, r.Path) || other.Mode != r.Mode
	})
	t.names[name] = append(t.names[name], r)
	return free
}

// mixesAccess reports whether a route would split a hostname by path into a public part and an internal one.
// Edges know only the public part, and would let the public in by it.
func (t *claims) mixesAccess(r Route) bool {
	for name, routes := range t.names {
		isOther := func(other Route) bool { return other.Public != r.Public && other.Path != r.Path }
		if name.hostname == r.Hostname && slices.ContainsFunc(routes, isOther) {
			return true
		}
	}
	return false
}

func (c Component) validatePorts(v checker, taken *claims) {
	v.failIf(len(c.Ports) > 0 && (c.Network == NetworkHost || c.Network == NetworkNone), "ports",
		"cannot be published with network = %q", c.Network)
	if taken.ports == nil {
		taken.ports = map[int][]HostPort{}
	}
	count := 0
	for i, text := range c.Ports {
		ports, err := parseHostPorts(text)
		v.check(index("ports", i), err)
		count += len(ports)
		if count > maxPublished {
			v.check("ports", errTooManyPorts)
			return
		}
		for _, p := range ports {
			if slices.ContainsFunc(taken.ports[p.Host], p.Overlaps) {
				v.failIf(true, index("ports", i), "port %d/%s is already published by this service", p.Host, p.Protocol)
				break
			}
			taken.ports[p.Host] = append(taken.ports[p.Host], p)
		}
	}
}

func (c Component) validateRoutes(v checker, taken *claims) {
	v.failIf(len(c.Routes) > 0 && c.Network == NetworkNone, "routes", `nothing can reach a component with network = "none"`)
	if taken.listeners == nil {
		taken.listeners = map[int]string{}
	}
	for i, r := range c.Routes {
		v := v.in("routes", i)
		r.validate(v)
		r.claim(v, taken)
		earlier := c.Routes[:i]
		v.failIf(r.Name != "" && slices.ContainsFunc(earlier, func(e Route) bool { return e.Name == r.Name }),
			"name", "there is already a route %q", r.Name)
		v.failIf(r.Name == "" && c.needsName(r), "name",
			"is required, since the component listens on several ports and learns each from $PORT_<NAME>")
	}
}

// TCPRoutes returns the component's routes but for those of mode udp.
func (c Component) TCPRoutes() []Route {
	return slices.DeleteFunc(slices.Clone(c.Routes), func(r Route) bool { return r.Mode == ModeUDP })
}

// needsName reports whether an instance would have no way to learn r's port.
func (c Component) needsName(r Route) bool {
	told, several := false, false
	for _, other := range c.Routes {
		if other.Port == r.Port && other.Mode == r.Mode {
			told = told || other.Name != "" || other.ContainerPort != 0
		} else {
			several = true
		}
	}
	return several && !told
}

func (r Route) validate(v checker) {
	if r.Name != "" {
		v.name("name", r.Name)
	}
	v.oneOf("mode", r.Mode, ModeL7, ModeL4, ModeTCP, ModeUDP)
	v.oneOf("protocol", r.Protocol, ProtocolHTTP, ProtocolH2C, ProtocolHTTPS)
	v.failIf(r.Protocol != "" && r.Mode != ModeL7, "protocol", "is for l7 routes; the others pass bytes on as they are")
	v.failIf(r.ProxyProtocol && r.Mode == ModeL7, "proxy_protocol",
		"is for l4 and tcp routes; on an l7 route the app gets X-Forwarded-For")
	v.failIf(r.ProxyProtocol && r.Mode == ModeUDP, "proxy_protocol", "is for l4 and tcp routes")
	v.failIf(r.AccessLog && r.Mode == ModeUDP, "access_log", "is not for udp routes")
	if r.Port == 0 {
		v.failIf(true, "port", "is required with mode = %q", r.Mode)
	} else {
		v.check("port", CheckPort(r.Port))
	}
	if r.ContainerPort != 0 {
		v.check("container_port", CheckPort(r.ContainerPort))
	}
	if r.Hostname != "" {
		v.check("hostname", CheckRouteHostname(r.Hostname))
	}
	v.failIf(r.Public && r.Hostname == "" && !TakesPort(r.Mode), "public",
		`a public route needs its public name: add hostname = "..."`)
	v.failIf(len(r.RedirectFrom) > 0 && (!r.Public || r.Mode != ModeL7), "redirect_from", "is for public l7 routes")
	v.failIf(len(r.RedirectFrom) > 0 && IsWildcard(r.Hostname), "redirect_from", "cannot lead to a wildcard")
	v.failIf(TakesPort(r.Mode) && IsWildcard(r.Hostname), "hostname", "cannot be a wildcard, since a %s route takes every name", r.Mode)
	for i, name := range r.RedirectFrom {
		v.check(index("redirect_from", i), CheckRouteHostname(name))
	}
	r.validateFrom(v)
	r.validateRules(v)
}

func (r Route) validateFrom(v checker) {
	v.failIf(r.From != nil && len(r.From) == 0, "from", "is empty; list the services that may call, or leave it out to let all in")
	v.failIf(len(r.From) > maxListed, "from", "has more than the limit of %d entries", maxListed)
	for i, name := range r.From {
		if _, err := ParseRange(name); err == nil {
			v.failIf(true, index("from", i), "takes names of services; for addresses, write allow = [%q]", name)
		} else if name != EveryService {
			v.name(index("from", i), name)
		}
	}
}

func (r Route) claim(v checker, taken *claims) {
	if r.Mode == ModeUDP {
		v.failIf(slices.Contains(taken.udpPorts, r.Port), "port", "this service has another udp route on port %d", r.Port)
		taken.udpPorts = append(taken.udpPorts, r.Port)
		return
	}
	if mode, ok := taken.listeners[r.Port]; ok && (mode == ModeTCP || r.Mode == ModeTCP) {
		v.failIf(true, "port", "a tcp route takes the whole of port %d, and this service has another route on it", r.Port)
		return
	}
	taken.listeners[r.Port] = r.Mode
	v.failIf(taken.mixesAccess(r), "public",
		"the paths of %s must be all public or all internal; to keep one to some clients, give it allow", r.Hostname)
	free := taken.takeName(listenedName{r.Hostname, r.Port, false}, r)
	v.failIf(!free, "hostname", "another route of this service has the same hostname and port, and no other path")
	if !r.Public {
		return
	}
	v.failIf(!taken.takeName(listenedName{r.Hostname, r.EdgePort(), true}, r) && free, "hostname",
		"edges would serve two routes of this service as %s:%d", r.Hostname, r.EdgePort())
	v.failIf(r.Mode == ModeTCP && r.Port == HTTPSPort, "port",
		"a public tcp route cannot take port 443, which edges need for HTTPS")
	for i, name := range r.RedirectFrom {
		v.failIf(!taken.takeName(listenedName{name, HTTPSPort, true}, r), index("redirect_from", i),
			"this service already serves %s", name)
	}
}
