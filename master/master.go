// Package master decides what runs where. It embeds the NATS hub, the store and
// the CA. Traffic never passes through it, so services go on while it is down.
package master

import (
	"crypto"
	"crypto/x509"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/alert"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/identity"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Config configures a master. It has no defaults: every field that matters must be set.
type Config struct {
	// Dir is the directory that Init made.
	Dir string
	// Addr takes operators and joins, LeafAddr takes agents, and WebsocketAddr,
	// if it is set, takes both.
	Addr, LeafAddr, WebsocketAddr string
	// Addresses and LeafAddresses are where others dial those, best first.
	Addresses, LeafAddresses []string

	Zone           string
	AllowedDomains []string
	// BackendCIDRs confine manual routes' backends, and with ConfineNodes the addresses at which edges dial nodes.
	BackendCIDRs []netip.Prefix
	ConfineNodes bool
	AllowedNodes []string
	MaxNodes     int
	Nodes        []KnownNode

	// DNSAddr is where the zone is served; empty for nowhere.
	DNSAddr string
	// Resolvers are IP:PORT, or empty for the machine's own. With CheckDNS each deploy asks them about its public hostnames.
	Resolvers           []string
	CheckDNS            bool
	MCNS                MCNS
	ACME                ACME
	PublicDNS           PublicDNS
	CertificateLifetime time.Duration

	DeployTimeout, EdgeTimeout, HealthTimeout, UndeployTimeout time.Duration
	// HealDelay is how long services stay on a node that is unhealthy, and StartDelay on one not heard since the master's start.
	HealDelay, StartDelay time.Duration

	SnapshotDir     string
	SnapshotTimeout time.Duration
	// Retain is how many snapshots of a service are kept, unless it says otherwise.
	Retain int

	// ImageCheckInterval spaces the checks for new images. With 0, registries are asked only on request.
	ImageCheckInterval time.Duration

	// Member is from 1 to 3 for one of three masters, which takes its Peers at ClusterAddr. It is 0 for a lone one.
	Member      int
	ClusterAddr string
	Peers       []string

	// AlertDelay is how long a condition must last for an alert.
	AlertDelay time.Duration
	Webhooks   []Webhook
	// Issuers are those whose tokens log users in.
	Issuers []Issuer
	// Providers are those at which the clients of routes sign in.
	Providers []Provider
	Dashboard Dashboard

	// PackBackup makes the file of a backup that goes to a repository, from a folder as Backup fills it. It adds the
	// configuration, and seals it with a passphrase that cannot be guessed. Without it the master cannot back itself up.
	PackBackup func(dir, file, passphrase string) error

	Version string
	Log     *slog.Logger
	// Ready, if set, is called once requests are served.
	Ready func()
	// Monitor, if set, serves its metrics and its health until stop.
	Monitor func(collect func(chan<- prometheus.Metric), health func() error) (stop func(), err error)
}

// MCNS says where an MCNS server is. With no URL there is none.
type MCNS struct{ URL, CAFile, TokenFile, Zone string }

// ACME says where public certificates come from. With no directory, that is the cluster's CA.
type ACME struct {
	Directory, Email string
	// KeyID and MACKey are the external account binding, if the CA wants one.
	KeyID, MACKey string
	CAFile        string
	// Retry is the first wait after a failure.
	Retry time.Duration
}

// A Webhook is where alerts are posted.
type Webhook struct {
	URL string
	// Format is "json", "ntfy" or "slack".
	Format  string
	Headers map[string]string
}

// An Issuer signs tokens, with one Key or with those at JWKSURL.
type Issuer struct {
	Name, Audience string
	Key            crypto.PublicKey
	JWKSURL        string
	// Roots are for that URL, and nil for the machine's own.
	Roots *x509.CertPool
	// NameClaim says who holds a token, and Lifetime is that of the credentials.
	NameClaim string
	Lifetime  time.Duration
	Rules     []Rule
}

// A Provider is an OpenID Connect server that a route's auth can name.
type Provider struct {
	Name, Issuer, ClientID string
	// ClientSecret is the name of a secret.
	ClientSecret string
	// CA is in PEM.
	CA                   string
	Scopes, GroupsClaims []string
	Session              time.Duration
}

func (cfg Config) providers() map[string]state.Provider {
	all := map[string]state.Provider{}
	for _, p := range cfg.Providers {
		all[p.Name] = state.Provider{Secret: p.ClientSecret, Provider: subjects.Provider{
			Issuer: p.Issuer, ClientID: p.ClientID, CA: p.CA, Scopes: p.Scopes, GroupsClaims: p.GroupsClaims,
			SessionSeconds: int(p.Session.Seconds()),
		}}
	}
	return all
}

// A Rule gives a grant to a token that has all of some claims. The first that matches counts.
type Rule struct {
	Claims map[string]string
	subjects.Grant
}

// A KnownNode is a node that is expected to join.
type KnownNode struct {
	Name, Role string
	Addresses  []string
}

func (cfg Config) alone() bool { return cfg.Member == 0 }

func (cfg Config) replicas() int {
	if cfg.alone() {
		return 1
	}
	return trioCount
}

// PublicDNS says where the master answers DNS challenges. With no provider it answers none.
type PublicDNS struct {
	// Provider is "cloudflare" or "rfc2136", and Secret names the secret that has its token or key.
	Provider, Secret string
	Zones            []string
	// Server, KeyName and Algorithm are for rfc2136.
	Server, KeyName, Algorithm string
	// Wait is the longest time that a challenge's answer gets to reach the zone's name servers.
	Wait time.Duration
	// Records has public hostnames lead to their edges.
	Records bool
}

func (cfg Config) member() subjects.Member {
	return subjects.Member{Number: max(cfg.Member, 1), Addresses: cfg.Addresses, Leaves: cfg.LeafAddresses}
}

func (cfg Config) names(makesRecords func(hostname string) bool) names.Config {
	return names.Config{
		MakesRecords: makesRecords,
		Zone:         cfg.Zone,
		HistoryFile:  filepath.Join(cfg.Dir, "zone-history.jsonl"),
		Listen:       cfg.DNSAddr,
		Masters:      cfg.Addresses,
		Resolvers:    cfg.Resolvers,
		Check:        cfg.CheckDNS,
		MCNS:         names.MCNS(cfg.MCNS),
	}
}

func (cfg Config) webhooks() (all []alert.Webhook) {
	for _, w := range cfg.Webhooks {
		all = append(all, alert.Webhook(w))
	}
	return all
}

func (cfg Config) issuers() (all []identity.Issuer) {
	for _, c := range cfg.Issuers {
		issuer := identity.Issuer{
			Name:      c.Name,
			Audience:  c.Audience,
			NameClaim: c.NameClaim,
			Lifetime:  c.Lifetime,
			Keys:      &identity.Keys{Key: c.Key, URL: c.JWKSURL, Roots: c.Roots},
		}
		for _, r := range c.Rules {
			issuer.Rules = append(issuer.Rules, identity.Rule(r))
		}
		all = append(all, issuer)
	}
	return all
}

func (cfg Config) hosts() []string {
	var hosts []string
	for _, address := range slices.Concat(cfg.Addresses, cfg.LeafAddresses) {
		if host, _, err := net.SplitHostPort(strings.TrimPrefix(address, bus.Websocket)); err == nil {
			hosts = append(hosts, host)
		}
	}
	return bus.Addresses(append(hosts, "localhost", "127.0.0.1", "::1")...)
}

func (cfg Config) fleet() fleet.Config {
	c := fleet.Config{
		JoinAddresses: cfg.Addresses,
		Leaves:        cfg.LeafAddresses,
		Allowed:       cfg.AllowedNodes,
		MaxNodes:      cfg.MaxNodes,
		ProbeTimeout:  cfg.HealthTimeout,
		Rules: subjects.Fleet{
			Zone:         cfg.Zone,
			ACME:         cfg.ACME.Directory,
			ACMEZones:    cfg.PublicDNS.Zones,
			NodeCerts:    true,
			BackendCIDRs: cfg.BackendCIDRs,
			ConfineNodes: cfg.ConfineNodes,
		},
	}
	for _, n := range cfg.Nodes {
		c.Known = append(c.Known, fleet.Known(n))
	}
	return c
}
