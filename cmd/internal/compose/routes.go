package compose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/metacircular/mcp/subjects/spec"
)

var (
	// notHTTP are the usual ports of mail, name, file and database servers, and the like.
	notHTTP = []int{21, 22, 25, 53, 110, 143, 389, 445, 465, 587, 636, 853, 993, 995, 1433, 1883, 2222, 3306, 5432, 5672, 6379, 6881,
		8883, 11211, 22000, 25565, 27017}
	httpsPorts = []int{443, 8443, 9443}
)

// An endpoint is a port of a service's container.
type endpoint struct {
	service *service
	port    int
}

func (e endpoint) String() string { return fmt.Sprintf("%s:%d", e.service.Name, e.port) }

// convertRoutes takes them from x-mcp and the flags, each in place of a published port. A service with neither gets those of its labels.
func (c *converter) convertRoutes() {
	var replaced []endpoint
	for _, s := range c.services {
		for i, r := range s.overrides.Routes {
			if r.ContainerPort == 0 && spec.TakesPort(r.Mode) {
				r.ContainerPort = r.Port
			}
			if found := c.webEndpoints(s); r.ContainerPort == 0 && len(found) > 1 {
				c.refuse(fmt.Sprintf("%s.%s.routes[%d]", s.key, extensionKey, i), "it could lead to %s; add container_port", oneOf(found))
			} else if r.ContainerPort == 0 && len(found) == 1 {
				r.ContainerPort = found[0].port
			}
			s.component.Routes = append(s.component.Routes, r)
			replaced = append(replaced, endpoint{s, r.ContainerPort})
		}
	}
	for _, text := range c.opts.Routes {
		hostname, target, _ := strings.Cut(text, "=")
		hostname = spec.NormalHostname(hostname)
		to, err := c.findEndpoint(hostname, target)
		if err = cmp.Or(spec.CheckRouteHostname(hostname), err); err != nil {
			c.refuse("--route", "%v", err)
			continue
		}
		to.service.addRoute(spec.Route{Hostname: hostname, ContainerPort: to.port})
		replaced = append(replaced, to)
	}
	c.convertLabels()
	for _, e := range replaced {
		c.portOwner(e.service).unpublish(e.port)
	}
}

// addRoute adds a public one, unless the service has that already.
func (s *service) addRoute(route spec.Route) {
	route.Public = true
	if route.Protocol == "" && slices.Contains(httpsPorts, route.ContainerPort) {
		route.Protocol = spec.ProtocolHTTPS
	}
	if route.Protocol == spec.ProtocolHTTP {
		route.Protocol = ""
	}
	i := slices.IndexFunc(s.component.Routes, func(r spec.Route) bool {
		return r.Hostname == route.Hostname && r.Path == route.Path && r.ContainerPort == route.ContainerPort
	})
	if i < 0 {
		s.component.Routes = append(s.component.Routes, route)
		return
	}
	// A router for plain HTTP often has none of its twin's middlewares, so the route gets those of both.
	twin := &s.component.Routes[i]
	twin.Auth = cmp.Or(twin.Auth, route.Auth)
	twin.StripPath, twin.Compress = twin.StripPath || route.StripPath, twin.Compress || route.Compress
	if len(twin.Allow) == 0 {
		twin.Allow = route.Allow
	}
}

// findEndpoint reads [SERVICE[:PORT]]. The port is the container's, or else one that is published.
func (c *converter) findEndpoint(hostname, target string) (endpoint, error) {
	name, portText, hasPort := strings.Cut(target, ":")
	among := c.services
	if name != "" || hasPort {
		i := slices.IndexFunc(c.services, func(s *service) bool { return s.Name == name })
		if i < 0 {
			var names []string
			for _, s := range c.services {
				names = append(names, s.Name)
			}
			return endpoint{}, fmt.Errorf("there is no service %.70q; the project has %s", name, strings.Join(names, ", "))
		}
		among = c.services[i : i+1]
	}
	if hasPort {
		port, err := strconv.Atoi(portText)
		if err != nil || spec.CheckPort(port) != nil {
			return endpoint{}, fmt.Errorf("%.20q is not a port", portText)
		}
		return endpoint{among[0], c.portOwner(among[0]).containerPort(port)}, nil
	}

	switch found := c.webEndpoints(among...); len(found) {
	case 0:
		return endpoint{}, fmt.Errorf("no port for HTTP is published; name one, as in --route %s=%s:8080", hostname, among[len(among)-1].Name)
	case 1:
		return found[0], nil
	default:
		return endpoint{}, fmt.Errorf("%s could lead to %s; choose, as in --route %[1]s=%[3]s", hostname, oneOf(found), found[len(found)-1])
	}
}

func (s *service) containerPort(port int) int {
	for _, p := range s.Ports {
		if isTCP(p) && p.Published == strconv.Itoa(port) && !slices.Contains(s.publishedPorts(), port) {
			return int(p.Target)
		}
	}
	return port
}

// webEndpoints returns the ports that a route could mean: those that are published, or else those that are only named.
func (c *converter) webEndpoints(among ...*service) []endpoint {
	published := func(s *service) []int {
		if len(among) == 1 {
			s = c.portOwner(s)
		}
		return s.publishedPorts()
	}
	for _, portsOf := range []func(*service) []int{published, (*service).labelledPorts, (*service).exposedPorts} {
		var found []endpoint
		for _, s := range among {
			ports := slices.DeleteFunc(portsOf(s), func(port int) bool { return slices.Contains(notHTTP, port) })
			if plain := slices.DeleteFunc(slices.Clone(ports), func(port int) bool { return slices.Contains(httpsPorts, port) }); len(plain) > 0 {
				ports = plain
			}
			for _, port := range ports {
				found = append(found, endpoint{s, port})
			}
		}
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

func oneOf(endpoints []endpoint) string {
	var texts []string
	for _, e := range endpoints[:min(len(endpoints), 8)] {
		texts = append(texts, e.String())
	}
	return strings.Join(texts, " or ")
}
