// Package setup writes the directories that master, agents and users start from.
package setup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects/spec"
)

// Master describes a new cluster.
type Master struct {
	Dir       string
	Addresses []string
	Listen    string
	// LeafListen is set only if it is not the port after Listen's.
	LeafListen     string
	AllowedDomains []string
}

// ConfigPath returns the path of the master's configuration.
func (m Master) ConfigPath() string { return filepath.Join(m.Dir, configName) }

// ProfilePath returns the path of the first admin's profile.
func (m Master) ProfilePath() string { return filepath.Join(m.Dir, "admin", config.ProfileFile) }

// complete checks the flags, and fills in what they leave out.
func (m *Master) complete() (err error) {
	if m.Addresses, err = addresses("--address", m.Addresses, config.MasterPort); err != nil {
		return err
	}
	port := cmp.Or(m.port(false), config.MasterPort)
	m.Listen = withPort(cmp.Or(m.Listen, config.Join("", port)), port)
	if err := config.CheckListen(m.Listen); err != nil {
		return program.Usagef("--listen: %v", err)
	}
	for i, domain := range m.AllowedDomains {
		m.AllowedDomains[i] = spec.NormalHostname(domain)
		if err := spec.CheckHostname(m.AllowedDomains[i]); err != nil {
			return program.Usagef("--allow-domain: %v", err)
		}
	}

	return nil
}

// Init makes the cluster. A configuration that is already there stays, and kept says so.
func (m Master) Init() (kept bool, err error) {
	if err := cmp.Or(checkOwner(m.Dir), m.complete()); err != nil {
		return false, err
	}
	user, err := NewUser()
	if err != nil {
		return false, err
	}
	credentials, err := master.Init(m.Dir, user.Public)
	if err != nil {
		return false, err
	}
	if err := user.WriteProfile(filepath.Dir(m.ProfilePath()), credentials, m.Addresses); err != nil {
		return false, err
	}
	if _, err := os.Stat(m.ConfigPath()); err == nil {
		return true, nil
	}
	return false, renameio.WriteFile(m.ConfigPath(), []byte(m.configText()), 0o644)
}

// port returns that of the first address that is WebSocket, or that is not.
func (m Master) port(websocket bool) (port int) {
	if i := slices.IndexFunc(m.Addresses, func(a string) bool { return config.IsWebsocket(a) == websocket }); i >= 0 {
		_, port = config.Split(strings.TrimPrefix(m.Addresses[i], config.Websocket))
	}
	return port
}

func (m Master) configText() string {
	leaf := ""
	if m.LeafListen != "" {
		leaf = "leaf_addr = " + quote(m.LeafListen) + "\n"
	}
	if host, _ := config.Split(m.Listen); m.port(true) != 0 {
		leaf += "websocket_addr = " + quote(config.Join(host, m.port(true))) + "\n"
	}
	return fmt.Sprintf(`[server]
# Operators and joins come to addr; agents link to the next port up.
addr = %s
%s# Where others dial it, best first. Join tokens carry these.
%s
[edge]
# Public hostnames must be in one of these. Empty allows any.
allowed_domains = %s

[registration]
max_nodes = 16
`, quote(m.Listen), leaf, endpoint(m.Addresses), quote(append([]string{}, m.AllowedDomains...)))
}

// addresses checks a flag's addresses, and gives a port to those that have none.
func addresses(flag string, given []string, port int) ([]string, error) {
	var all []string
	for _, address := range given {
		address, scheme, port := strings.ToLower(address), "", port
		if config.IsWebsocket(address) && port == config.MasterPort {
			address, scheme, port = strings.Trim(address[len(config.Websocket):], "/"), config.Websocket, spec.HTTPSPort
		}
		address = withPort(address, port)
		if err := bus.CheckAddress(address); err != nil {
			return nil, program.Usagef("%s: %v", flag, err)
		}
		all = append(all, scheme+address)
	}
	return bus.Addresses(all...), nil
}

func withPort(address string, port int) string {
	if host := strings.Trim(address, "[]"); !strings.Contains(address, ":") || net.ParseIP(host) != nil {
		return config.Join(host, port)
	}
	return address
}

func endpoint(addresses []string) string {
	if len(addresses) == 0 {
		return ""
	}
	text := "address = " + quote(addresses[0]) + "\n"
	if len(addresses) > 1 {
		text += "addresses = " + quote(addresses[1:]) + "\n"
	}
	return text
}

// quote writes a string or a list of them, which JSON and TOML do alike.
func quote(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}
