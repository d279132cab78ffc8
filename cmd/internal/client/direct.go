package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/subjects"
)

// cacheAge is how long the remembered node list is taken to be current.
const cacheAge = time.Minute

// DialNode connects to an agent itself. One with no address listens on its own loopback.
func DialNode(ctx context.Context, p *config.Profile, node subjects.Node) (*Client, error) {
	user, ca, err := Identity(p)
	if err != nil {
		return nil, err
	}
	cert, err := tls.LoadX509KeyPair(p.Auth.Certificate, p.Auth.Certificate)
	if err != nil {
		return nil, subjects.Errorf(subjects.CodeDenied, "--direct needs an admin's certificate: %v", err)
	}
	addresses := node.Addresses
	if len(addresses) == 0 {
		addresses = []string{config.Join("127.0.0.1", config.NodePort)}
	}
	nc, err := bus.DialDirect(ctx, node.Name, addresses, ca, cert)
	if subjects.CodeOf(err) == subjects.CodeUnreachable && len(node.Addresses) == 0 {
		err = subjects.Errorf(subjects.CodeUnreachable, "node %s has no address, so --direct reaches it only from its own machine, or by a [[nodes]] table in the profile", node.Name)
	}
	return &Client{Conn: nc, User: user, Node: node.Name}, err
}

// KnownNodes returns the profile's nodes and those that the CLI last saw. The profile's addresses come first.
func KnownNodes(p *config.Profile) []subjects.Node {
	nodes, _ := remembered(p)
	for _, n := range p.Nodes {
		i := slices.IndexFunc(nodes, func(seen subjects.Node) bool { return seen.Name == n.Name })
		if i < 0 {
			i, nodes = len(nodes), append(nodes, subjects.Node{Name: n.Name, Role: n.Role})
		}
		nodes[i].Addresses = bus.Addresses("", append(n.All(), nodes[i].Addresses...)...)
	}
	return nodes
}

// Remember keeps a node list for when the master is down. A cache that cannot be written costs only that.
func Remember(p *config.Profile, nodes []subjects.Node) {
	if path := cachePath(p); path != "" && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		data, _ := json.Marshal(nodes)
		_ = renameio.WriteFile(path, data, 0o600)
	}
}

// Refresh remembers the master's node list, if the one at hand is old or has a node that was yet to join.
func Refresh(ctx context.Context, c *Client, p *config.Profile) {
	nodes, saved := remembered(p)
	if time.Since(saved) < cacheAge && !slices.ContainsFunc(nodes, func(n subjects.Node) bool { return n.Arch == "" }) {
		return
	}
	if nodes, err := List(ctx, c, subjects.NodeList); err == nil {
		Remember(p, nodes)
	}
}

// Outdate has the next Refresh ask the master.
func Outdate(p *config.Profile) {
	_ = os.Chtimes(cachePath(p), time.Time{}, time.Unix(0, 0)) // with no cache, it asks anyway
}

func remembered(p *config.Profile) (nodes []subjects.Node, saved time.Time) {
	path := cachePath(p)
	info, err1 := os.Stat(path)
	data, err2 := os.ReadFile(path)
	if errors.Join(err1, err2, json.Unmarshal(data, &nodes)) != nil {
		return nil, saved
	}
	return nodes, info.ModTime()
}

func cachePath(p *config.Profile) string {
	dir, err1 := os.UserCacheDir()
	_, ca, err2 := Identity(p)
	if err1 != nil || err2 != nil {
		return ""
	}
	return filepath.Join(dir, "mcp", bus.ClusterID(ca), "nodes.json")
}
