package config

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects/spec"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

// Master is mcp-master.toml.
type Master struct {
	Server struct {
		Addr          string `toml:"addr"`
		LeafAddr      string `toml:"leaf_addr"`
		WebsocketAddr string `toml:"websocket_addr"`
		Endpoint
		LeafAddresses []string `toml:"leaf_addresses"`
		Dir           string   `toml:"dir"`

		GRPCAddr string `toml:"grpc_addr" older:"true"`
		TLSCert  string `toml:"tls_cert" older:"true"`
		TLSKey   string `toml:"tls_key" older:"true"`
	} `toml:"server"`
	Edge struct {
		AllowedDomains []string `toml:"allowed_domains"`
		BackendCIDRs   []string `toml:"backend_cidrs"`
	} `toml:"edge"`
	Registration struct {
		AllowedAgents []string `toml:"allowed_agents"`
		MaxNodes      int      `toml:"max_nodes"`
	} `toml:"registration"`
	Timeouts struct {
		Deploy      spec.Duration `toml:"deploy"`
		EdgeRoute   spec.Duration `toml:"edge_route"`
		HealthCheck spec.Duration `toml:"health_check"`
		Undeploy    spec.Duration `toml:"undeploy"`
		Snapshot    spec.Duration `toml:"snapshot"`
	} `toml:"timeouts"`
	DNS struct {
		Zone      string   `toml:"zone"`
		Listen    string   `toml:"listen"`
		Resolvers []string `toml:"resolvers"`
		Check     bool     `toml:"check"`
	} `toml:"dns"`
	MCNS struct {
		ServerURL string `toml:"server_url"`
		CACert    string `toml:"ca_cert"`
		TokenPath string `toml:"token_path"`
		Zone      string `toml:"zone"`
	} `toml:"mcns"`
	ACME struct {
		Directory string        `toml:"directory"`
		Email     string        `toml:"email"`
		EABKeyID  string        `toml:"eab_key_id"`
		EABMACKey string        `toml:"eab_mac_key"`
		CACert    string        `toml:"ca_cert"`
		Retry     spec.Duration `toml:"retry"`
		DNS       PublicDNS     `toml:"dns"`
	} `toml:"acme"`
	Snapshots struct {
		Dir    string `toml:"dir"`
		Retain int    `toml:"retain"`
	} `toml:"snapshots"`
	Images struct {
		CheckInterval spec.Duration `toml:"check_interval"`
	} `toml:"images"`
	Healing struct {
		Delay      spec.Duration `toml:"delay"`
		StartDelay spec.Duration `toml:"start_delay"`
	} `toml:"healing"`
	Cluster struct {
		Member int      `toml:"member"`
		Addr   string   `toml:"addr"`
		Peers  []string `toml:"peers"`
	} `toml:"cluster"`
	CA struct {
		Lifetime spec.Duration `toml:"lifetime"`
	} `toml:"ca"`
	Identity  Identity  `toml:"identity"`
	Auth      Auth      `toml:"auth"`
	Dashboard Dashboard `toml:"dashboard"`
	Alerts    Alerts    `toml:"alerts"`
	Metrics   Metrics   `toml:"metrics"`
	Log       Log       `toml:"log"`
	Nodes     []Node    `toml:"nodes"`

	Database struct {
		Path string `toml:"path"`
	} `toml:"database" older:"true"`
	MCIAS  mcias `toml:"mcias" older:"true"`
	Master struct {
		ServiceTokenPath string `toml:"service_token_path"`
		CACert           string `toml:"ca_cert"`
	} `toml:"master" older:"true"`

	backends  []netip.Prefix
	issuers   []master.Issuer
	providers []master.Provider
	dashboard master.Dashboard
}

type mcias struct {
	ServerURL   string `toml:"server_url"`
	CACert      string `toml:"ca_cert"`
	ServiceName string `toml:"service_name"`
}

var mciasKeys = []string{"mcias.server_url", "mcias.ca_cert", "mcias.service_name"}

// LoadMaster reads a master's file. The notices are about keys that have no effect.
func LoadMaster(path string) (*Master, []tomlfile.Problem, error) {
	c := new(Master)
	c.Registration.MaxNodes, c.Snapshots.Retain = 16, 7
	c.Timeouts.Deploy = spec.Duration(5 * time.Minute)
	c.Timeouts.EdgeRoute = spec.Duration(30 * time.Second)
	c.Timeouts.HealthCheck = spec.Duration(5 * time.Second)
	c.Timeouts.Undeploy = spec.Duration(2 * time.Minute)
	c.Timeouts.Snapshot = spec.Duration(10 * time.Minute)
	c.DNS.Check, c.ACME.Retry, c.CA.Lifetime = true, spec.Duration(2*time.Minute), spec.Duration(90*24*time.Hour)
	c.Healing.StartDelay, c.Alerts.Delay = spec.Duration(time.Minute), spec.Duration(time.Minute)
	f, err := read(path, c, "MCP_MASTER")
	if err != nil {
		return nil, nil, err
	}
	c.upgrade(f)
	c.completeServer(f)
	c.completeCluster(f)
	c.completeNames(f)
	c.completeCertificates(f)
	c.ACME.DNS.complete(f)
	c.backends = f.cidrs("edge.backend_cidrs", c.Edge.BackendCIDRs)
	if len(c.backends) == 0 {
		c.backends = f.cidrs("", privateCIDRs)
	}
	if c.Registration.MaxNodes < 1 {
		f.Add("registration.max_nodes", "must be at least 1")
	}
	c.Snapshots.Dir = cmp.Or(f.path(c.Snapshots.Dir), filepath.Join(c.Server.Dir, "snapshots"))
	if c.Snapshots.Retain < 1 {
		f.Add("snapshots.retain", "must be at least 1")
	}
	if interval := time.Duration(c.Images.CheckInterval); interval != 0 && interval < time.Second {
		f.Add("images.check_interval", `must be at least 1s; "24h" checks daily`)
	}
	f.nodes(c.Nodes)
	for i, issuer := range c.Identity.Issuers {
		c.issuers = append(c.issuers, f.issuer(fmt.Sprintf("identity.issuers[%d]", i), issuer))
	}
	c.providers = f.providers(c.Auth)
	c.dashboard = f.dashboard(c.Dashboard, c.providers)
	f.alerts(c.Alerts)
	f.metrics(c.Metrics)
	return c, f.notices, f.Err()
}

// upgrade reads the keys of the gRPC-based mcp.
func (c *Master) upgrade(f *file) {
	c.Server.Addr = cmp.Or(c.Server.Addr, c.Server.GRPCAddr)
	if c.Server.Dir == "" && c.Database.Path != "" {
		c.Server.Dir = filepath.Dir(c.Database.Path)
	}
	// There, a node signed in as "agent-" and its name. Here a node may really be called so.
	for _, name := range c.Registration.AllowedAgents {
		if node, ok := strings.CutPrefix(name, "agent-"); ok {
			c.Registration.AllowedAgents = append(c.Registration.AllowedAgents, node)
		}
	}
	f.obsolete("the master has its own CA", "server.tls_cert", "server.tls_key", "master.ca_cert")
	f.obsolete("users and nodes are built in", append([]string{"master.service_token_path"}, mciasKeys...)...)
}

func (c *Master) completeServer(f *file) {
	s := &c.Server
	s.Dir, s.Addr = f.path(cmp.Or(s.Dir, ".")), cmp.Or(s.Addr, Join("", MasterPort))
	f.check("server.addr", CheckListen(s.Addr))
	f.endpoint("server", s.Endpoint)
	if len(s.All()) == 0 {
		s.Address = s.Addr
		if bus.CheckAddress(s.Addr) != nil {
			f.Add("server.address", `is required: where nodes and operators reach the master, such as "vps.example.com:9555"`)
		}
	}
	for i, address := range s.LeafAddresses {
		f.check(fmt.Sprintf("server.leaf_addresses[%d]", i), bus.CheckAddress(strings.TrimPrefix(address, Websocket)))
	}
	_, leafPort := Split(s.LeafAddr)
	_, websocketPort := Split(s.WebsocketAddr)
	var leaves []string
	listed := slices.ContainsFunc(s.All(), IsWebsocket)
	for _, address := range s.All() {
		host, port := Split(address)
		if IsWebsocket(address) {
			leaves = append(leaves, address)
			continue
		}
		leaves = append(leaves, Join(host, cmp.Or(leafPort, port+1)))
		if websocketPort != 0 && !listed {
			s.Addresses = append(s.Addresses, Websocket+Join(host, websocketPort))
		}
	}
	if len(s.LeafAddresses) == 0 {
		s.LeafAddresses = bus.Addresses(append(leaves,
			slices.DeleteFunc(s.All(), func(a string) bool { return !IsWebsocket(a) })...)...)
	}
	if listed && s.WebsocketAddr == "" {
		f.Add("server.websocket_addr", "is required, since an address starts with wss://")
	}
	if host, port := Split(s.Addr); s.LeafAddr == "" {
		s.LeafAddr = Join(host, port+1)
	} else {
		f.check("server.leaf_addr", CheckListen(s.LeafAddr))
	}
	if s.WebsocketAddr != "" {
		f.check("server.websocket_addr", CheckListen(s.WebsocketAddr))
	}
}

func (c *Master) completeCluster(f *file) {
	cluster := &c.Cluster
	if cluster.Member == 0 && len(cluster.Peers) == 0 {
		return
	}
	if cluster.Member < 1 || cluster.Member > 3 || len(cluster.Peers) != 2 {
		f.Add("cluster", "needs a member from 1 to 3, and two peers; mcp-master grow and join write them")
	}
	host, port := Split(c.Server.Addr)
	cluster.Addr = cmp.Or(cluster.Addr, Join(host, port+2))
	f.check("cluster.addr", CheckListen(cluster.Addr))
	for i, peer := range cluster.Peers {
		f.check(fmt.Sprintf("cluster.peers[%d]", i), bus.CheckAddress(peer))
	}
}

func (c *Master) completeCertificates(f *file) {
	a := &c.ACME
	f.url("acme.directory", a.Directory)
	// CAs hand the key out in either alphabet, with or without padding.
	a.CACert, a.EABMACKey = f.path(a.CACert),
		strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(strings.TrimSpace(a.EABMACKey))
	if _, err := base64.RawURLEncoding.DecodeString(a.EABMACKey); err != nil || (a.EABKeyID == "") != (a.EABMACKey == "") {
		f.Add("acme.eab_mac_key", "must be base64, and goes with eab_key_id")
	}
	if a.Directory == "" && (a.Email+a.EABKeyID != "" || a.DNS.Provider != "" && !a.DNS.Records) {
		f.Add("acme.directory", "is required: the URL of the CA's ACME directory")
	}
	if lifetime := time.Duration(c.CA.Lifetime); lifetime < 10*time.Second || lifetime > 825*24*time.Hour {
		f.Add("ca.lifetime", "must be from 10s to 19800h, which is the most that all clients take")
	}
}

func (f *file) url(key, text string) {
	if u, err := url.Parse(text); text != "" && (err != nil || u.Scheme != "https" || u.Host == "") {
		f.Add(key, fmt.Sprintf("%q is not an https:// URL", text))
	}
}

func (c *Master) completeNames(f *file) {
	if c.DNS.Listen != "" {
		f.check("dns.listen", CheckListen(c.DNS.Listen))
	}
	for i, resolver := range c.DNS.Resolvers {
		if net.ParseIP(resolver) != nil {
			c.DNS.Resolvers[i] = Join(resolver, 53)
		} else if _, err := netip.ParseAddrPort(resolver); err != nil {
			f.Add(fmt.Sprintf("dns.resolvers[%d]", i), fmt.Sprintf("%q is not IP or IP:PORT", resolver))
		}
	}
	f.url("mcns.server_url", c.MCNS.ServerURL)
	c.MCNS.CACert, c.MCNS.TokenPath = f.path(c.MCNS.CACert), f.path(c.MCNS.TokenPath)
	if c.MCNS.ServerURL != "" && c.MCNS.TokenPath == "" {
		f.Add("mcns.token_path", "is required: the file that has the token")
	}
	c.DNS.Zone = spec.NormalHostname(cmp.Or(c.DNS.Zone, c.MCNS.Zone, "svc.mcp.internal"))
	c.MCNS.Zone = spec.NormalHostname(cmp.Or(c.MCNS.Zone, c.DNS.Zone))
	zoneErr := spec.CheckHostname(c.DNS.Zone)
	if zoneErr == nil {
		zoneErr = spec.CheckHostname(c.MCNS.Zone)
	}
	f.check("dns.zone", zoneErr)
	for i, domain := range c.Edge.AllowedDomains {
		c.Edge.AllowedDomains[i] = spec.NormalHostname(domain)
		f.check(fmt.Sprintf("edge.allowed_domains[%d]", i), spec.CheckHostname(c.Edge.AllowedDomains[i]))
	}
}

// Config returns what the master runs with, but for its log.
func (c *Master) Config() master.Config {
	cfg := master.Config{
		Dir:                 c.Server.Dir,
		Addr:                c.Server.Addr,
		LeafAddr:            c.Server.LeafAddr,
		WebsocketAddr:       c.Server.WebsocketAddr,
		Addresses:           c.Server.All(),
		LeafAddresses:       c.Server.LeafAddresses,
		Zone:                c.DNS.Zone,
		AllowedDomains:      c.Edge.AllowedDomains,
		BackendCIDRs:        c.backends,
		ConfineNodes:        len(c.Edge.BackendCIDRs) > 0,
		DNSAddr:             c.DNS.Listen,
		Resolvers:           c.DNS.Resolvers,
		CheckDNS:            c.DNS.Check,
		CertificateLifetime: time.Duration(c.CA.Lifetime),
		MCNS:                master.MCNS{URL: c.MCNS.ServerURL, CAFile: c.MCNS.CACert, TokenFile: c.MCNS.TokenPath, Zone: c.MCNS.Zone},
		ACME: master.ACME{
			Directory: c.ACME.Directory,
			Email:     c.ACME.Email,
			KeyID:     c.ACME.EABKeyID,
			MACKey:    c.ACME.EABMACKey,
			CAFile:    c.ACME.CACert,
			Retry:     time.Duration(c.ACME.Retry),
		},
		PublicDNS:       c.ACME.DNS.config(),
		HealDelay:       time.Duration(c.Healing.Delay),
		StartDelay:      time.Duration(c.Healing.StartDelay),
		Member:          c.Cluster.Member,
		ClusterAddr:     c.Cluster.Addr,
		Peers:           c.Cluster.Peers,
		SnapshotDir:     c.Snapshots.Dir,
		Retain:          c.Snapshots.Retain,
		SnapshotTimeout: time.Duration(c.Timeouts.Snapshot),
		AlertDelay:      time.Duration(c.Alerts.Delay),
		Issuers:         c.issuers,
		Providers:       c.providers,
		Dashboard:       c.dashboard,
		AllowedNodes:    c.Registration.AllowedAgents,
		MaxNodes:        c.Registration.MaxNodes,
		DeployTimeout:   time.Duration(c.Timeouts.Deploy),
		EdgeTimeout:     time.Duration(c.Timeouts.EdgeRoute),
		HealthTimeout:   time.Duration(c.Timeouts.HealthCheck),
		UndeployTimeout: time.Duration(c.Timeouts.Undeploy),
	}
	cfg.ImageCheckInterval = time.Duration(c.Images.CheckInterval)
	for _, n := range c.Nodes {
		cfg.Nodes = append(cfg.Nodes, master.KnownNode{Name: n.Name, Role: n.Role, Addresses: n.All()})
	}
	for _, w := range c.Alerts.Webhooks {
		cfg.Webhooks = append(cfg.Webhooks, master.Webhook(w))
	}
	return cfg
}
