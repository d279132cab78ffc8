package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const defaultStartTimeout = 2 * time.Minute

// A Component is what one component of a workload calls for.
type Component struct {
	spec.Component
	Workload *subjects.Workload
	// Sockets are the ports that the node must reach, by name.
	Sockets map[string]Socket
	// Hash differs between two components exactly if one's instance will not do for the other.
	Hash string

	checkHash string // differs if their checks do
	version   string
	hasData   bool
	writes    bool         // to a volume
	exclusive bool         // two of its instances cannot run side by side
	all       []*Component // of its workload
	waitsFor  string       // the component with once above it that has not succeeded
}

// A Socket is one port that an instance listens on.
type Socket struct {
	// Fixed is the instance's own choice of port. With 0 the agent chooses, and tells it in Variables.
	Fixed     int      `json:"fixed,omitempty"`
	Variables []string `json:"variables,omitempty"`
	UDP       bool     `json:"udp,omitempty"`
}

// Components returns a workload's components in starting order. The workload may be nil.
func Components(w *subjects.Workload) []*Component { return Local{}.components(w) }

// components is Components as the node has them.
func (l Local) components(w *subjects.Workload) []*Component {
	if w == nil || w.Definition == nil {
		return nil
	}
	var all []*Component
	waitsFor := ""
	for _, definition := range w.Mounted().Components {
		c := &Component{Component: definition, Workload: w, version: definition.Version(),
			hasData: definition.HasData(), writes: definition.WritesData(), waitsFor: waitsFor}
		c.Sockets = c.sockets()
		_, sharesNetwork := c.NetworkOwner()
		c.exclusive = !c.IsJob() &&
			(c.writes || len(c.Ports) > 0 || len(c.Devices) > 0 || sharesNetwork || c.OnHostNetwork() && c.choosesItsPorts())
		if owner, ok := c.NetworkOwner(); ok { // only the owner can open ports
			maps.Copy(named(all, owner).Sockets, c.Sockets)
		}
		if c.Name == l.WaitsFor {
			waitsFor = c.Name
		}
		all = append(all, c)
	}
	for _, c := range all {
		c.all = all
		c.setHash(l.Follows[c.Name])
	}
	return all
}

// named returns the component with a name, or nil.
func named(components []*Component, name string) *Component {
	if i := slices.IndexFunc(components, func(c *Component) bool { return c.Name == name }); i >= 0 {
		return components[i]
	}
	return nil
}

// above returns the components that start before this one.
func (c *Component) above() []*Component { return c.all[:slices.Index(c.all, c)] }

// below returns those that start after it.
func (c *Component) below() []*Component { return c.all[slices.Index(c.all, c)+1:] }

// setHash is called once the components above have theirs.
func (c *Component) setHash(follows string) {
	c.Hash, c.checkHash = c.hash(), Digest(c.Health, c.Routes)
	for _, name := range c.Joins() {
		c.Hash = Digest(c.Hash, named(c.all, name).Hash)
	}
	if follows != "" {
		c.Hash = Digest(c.Hash, follows)
	}
}

func (c *Component) sockets() map[string]Socket {
	sockets := map[string]Socket{}
	for _, r := range c.Routes {
		name, fixed := c.SocketOf(r), c.fixedPort(r)
		s := Socket{Fixed: fixed, Variables: sockets[name].Variables, UDP: r.Mode == spec.ModeUDP}
		if fixed == 0 && r.Name != "" {
			s.Variables = append(s.Variables, r.PortVariable())
		}
		sockets[name] = s
	}
	for name, s := range sockets {
		if len(sockets) == 1 && s.Fixed == 0 {
			s.Variables = append(s.Variables, "PORT")
		}
		slices.Sort(s.Variables)
		sockets[name] = s
	}
	if port := cmp.Or(c.Health.TCP, c.Health.Port); port != 0 {
		sockets[strconv.Itoa(port)] = Socket{Fixed: port}
	}
	return sockets
}

// SocketOf names the socket behind a route. Routes with one port and mode share one.
func (c *Component) SocketOf(r spec.Route) string {
	switch fixed := c.fixedPort(r); {
	case fixed == 0:
		return r.Mode + "-" + strconv.Itoa(r.Port)
	case r.Mode == spec.ModeUDP:
		return strconv.Itoa(fixed) + "/udp"
	default:
		return strconv.Itoa(fixed)
	}
}

// Protocol returns "tcp" or "udp".
func (s Socket) Protocol() string { return runtime.Port{UDP: s.UDP}.Protocol() }

func (c *Component) fixedPort(r spec.Route) int {
	fixed := r.ContainerPort
	for _, other := range c.Routes {
		if other.Port == r.Port && other.Mode == r.Mode {
			fixed = cmp.Or(fixed, other.ContainerPort)
		}
	}
	return fixed
}

// hash leaves out what the agent or the proxy does from outside the instance.
// Running instances carry this hash, so what goes into it must never change.
func (c *Component) hash() string {
	inside := c.Component
	inside.Routes, inside.Health, inside.Restart, inside.StopTimeout = nil, spec.Health{}, "", 0
	inside.Files = nil // Contents has all that the instance sees of them
	inside.Image, inside.Env = c.Workload.Images[c.Name].ID, c.environment(nil)
	secrets := map[string]string{}
	for _, use := range c.Workload.Definition.SecretsOf(inside) {
		secrets[use.Target] = c.Workload.Secrets[use.Name]
	}
	return Digest(inside, c.Sockets, c.Workload.Restarts[c.Name], secrets)
}

// Digest hashes values by their JSON. Its results are stored, so it must never change.
func Digest(values ...any) string {
	data, _ := json.Marshal(values)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// environment puts the service's variables first, then the component's, then the ports. The last of a name counts.
func (c *Component) environment(ports map[string]runtime.Port) []string {
	env := slices.Concat(c.Workload.Definition.Env, c.Env)
	for _, name := range slices.Sorted(maps.Keys(ports)) {
		for _, variable := range c.Sockets[name].Variables {
			env = append(env, variable+"="+strconv.Itoa(ports[name].Instance))
		}
	}
	last := map[string]int{}
	for i, setting := range env {
		name, _, _ := strings.Cut(setting, "=")
		last[name] = i
	}
	var unique []string
	for _, i := range slices.Sorted(maps.Values(last)) {
		unique = append(unique, env[i])
	}
	return unique
}

// Spec returns the instance to create. Its name follows from the hash, so a second attempt cannot make a second instance.
func (c *Component) Spec(owner runtime.Owner, image string, ports map[string]runtime.Port) runtime.Spec {
	service, definition := c.Workload.Definition.Name, c.Component
	definition.Image, definition.Env = image, c.environment(ports)
	hostname := c.Hostname
	if c.HasOwnAddress() {
		hostname = cmp.Or(hostname, c.Name)
	}
	return runtime.Spec{
		Hostname:   hostname,
		Name:       fmt.Sprintf("%s-%s-%.8s", service, c.Name, Digest(owner, service, c.Hash)),
		Marks:      runtime.Marks{Service: service, Component: c.Name, Hash: c.Hash, Ports: ports, HiddenCheck: true},
		Definition: definition,
	}
}

// Stopped reports whether the component is not to run: by the operator's wish, or for want of a job above it.
func (c *Component) Stopped() bool {
	return c.waitsFor != "" || slices.Contains(c.Workload.Stopped, c.Name)
}

// OnHostNetwork reports whether the instance's ports are the node's own.
func (c *Component) OnHostNetwork() bool { return c.IsProcess() || c.Network == spec.NetworkHost }

// PublishesPorts reports whether ports of the node should lead to the instance's own.
func (c *Component) PublishesPorts() bool {
	return len(c.Ports) > 0 && !c.Stopped() && !c.OnHostNetwork()
}

// StartTimeout returns how long an instance may take to become ready.
func (c *Component) StartTimeout() time.Duration {
	return cmp.Or(time.Duration(c.Health.StartTimeout), defaultStartTimeout)
}

// choosesItsPorts reports whether the instance may listen on a port that the agent did not give it.
func (c *Component) choosesItsPorts() bool {
	for _, socket := range c.Sockets {
		if socket.Fixed != 0 {
			return true
		}
	}
	return len(c.Routes) == 0
}

// displaces reports whether an instance of old must stop before one of c starts.
func (c *Component) displaces(old *Component) bool {
	if c.writes && old.Name == c.Name { // it may take over a volume of the old one's image
		return true
	}
	if !c.exclusive || !old.exclusive {
		return false
	}
	renamed := c.Workload.Definition.Component(old.Name) == nil
	return old.Name == c.Name || renamed || slices.ContainsFunc(old.HostPorts(), func(port spec.HostPort) bool {
		return slices.ContainsFunc(c.HostPorts(), port.Overlaps)
	})
}

// madeFor returns the component that an instance was made for, or nil.
func madeFor(components []*Component, inst *Instance) *Component {
	for _, c := range components {
		if c.Hash == inst.Hash {
			return c
		}
	}
	return nil
}
