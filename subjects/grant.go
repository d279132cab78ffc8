package subjects

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/metacircular/mcp/subjects/spec"
)

// A Grant is a role, and what a deployer may do.
type Grant struct {
	Role string `json:"role"`
	// Services are those that a deployer may change.
	Services []string `json:"services,omitempty"`
	// Allow has some of: host-mounts, host-ports, host-network, shared-networks, privileges, processes.
	Allow []string `json:"allow,omitempty"`
	// Secrets are those that it may give to a service which does not have them yet.
	Secrets []string `json:"secrets,omitempty"`
}

// powers are the parts of a definition that reach beyond the service.
var powers = map[string]func(spec.Component) bool{
	"host-mounts": func(c spec.Component) bool {
		return slices.ContainsFunc(c.Mounts(), func(m spec.Mount) bool { return m.IsHostPath() || m.External() })
	},
	"host-ports": func(c spec.Component) bool {
		return len(c.Ports) > 0 || slices.ContainsFunc(c.Routes, func(r spec.Route) bool {
			if spec.TakesPort(r.Mode) {
				return r.Public || r.From == nil // else it opens no port on any machine
			}
			return r.Port != spec.HTTPSPort
		})
	},
	"host-network":    func(c spec.Component) bool { return c.Network == spec.NetworkHost },
	"shared-networks": func(c spec.Component) bool { return c.SharedNetwork() != "" },
	"privileges":      isPrivileged,
	"processes":       spec.Component.IsProcess,
}

// isPrivileged counts every sysctl and limit, since which of them stay inside a container depends on the kernel.
func isPrivileged(c spec.Component) bool {
	if c.Privileged || c.PID == "host" || c.IPC == "host" || len(c.Devices)+len(c.CapAdd)+len(c.Sysctls)+len(c.Ulimits) > 0 {
		return true
	}
	for label := range c.Labels {
		if engineLabel.MatchString(label) {
			return true
		}
	}
	return slices.ContainsFunc(c.SecurityOpt, func(o string) bool { return o != "no-new-privileges" && o != "no-new-privileges:true" })
}

// engineLabel matches the labels that podman acts on, such as the one that has it restart a unit of systemd.
var engineLabel = regexp.MustCompile(`^(io\.containers\.|io\.podman\.|PODMAN_)`)

// Check refuses a grant that makes no sense.
func (g Grant) Check() error {
	switch {
	case !slices.Contains([]string{RoleAdmin, RoleDeployer, RoleViewer}, g.Role):
		return fmt.Errorf("%.40q is not a role: use admin, deployer or viewer", g.Role)
	case g.Role == RoleDeployer && len(g.Services) == 0:
		return errors.New("a deployer needs at least one service")
	case g.Role != RoleDeployer && len(g.Services)+len(g.Allow)+len(g.Secrets) > 0:
		return errors.New("only a deployer is limited to services, secrets and what it is allowed")
	}
	for _, power := range g.Allow {
		if powers[power] == nil {
			return fmt.Errorf("%.40q is not one of: %s", power, strings.Join(slices.Sorted(maps.Keys(powers)), ", "))
		}
	}
	names := slices.Clone(g.Services)
	for _, secret := range g.Secrets {
		names = append(names, strings.TrimPrefix(secret, spec.RepositoryPrefix))
	}
	for _, name := range names {
		if err := spec.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

// Permits refuses a definition that takes more than a deployer has. It may keep the secrets of current, which may be nil.
func (g Grant) Permits(def, current *spec.Service) error {
	if g.Role == RoleAdmin {
		return nil
	}
	var lacking []string
	for _, power := range slices.Sorted(maps.Keys(powers)) {
		if i := slices.IndexFunc(def.Components, powers[power]); i >= 0 && !slices.Contains(g.Allow, power) {
			lacking = append(lacking, fmt.Sprintf("%s (for %s)", power, def.Components[i].Name))
		}
	}
	for _, name := range def.SecretNames() {
		isKept := current != nil && slices.Contains(current.SecretNames(), name)
		isProvider := strings.HasPrefix(name, spec.ProviderPrefix) // no instance sees that one
		if !slices.Contains(g.Secrets, name) && !isKept && !isProvider {
			lacking = append(lacking, "the secret "+name)
		}
	}
	for _, url := range def.ForwardURLs() { // it would have edges call any address, and show the reply
		if current == nil || !slices.Contains(current.ForwardURLs(), url) {
			lacking = append(lacking, "a new auth.forward, which an admin must deploy once")
		}
	}
	if len(lacking) > 0 {
		return Errorf(CodeDenied, "%s needs what this deployer was not granted: %s", def.Name, strings.Join(lacking, ", "))
	}
	return nil
}
