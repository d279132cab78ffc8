// Package master decides what runs where. It embeds the NATS hub, the store and
// the CA. Traffic never passes through it, so services go on while it is down.
package master

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/master/internal/issue"
	"github.com/metacircular/mcp/master/internal/names"

	"github.com/gofrs/flock"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/rollout"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/master/internal/users"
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
	CertificateLifetime time.Duration

	DeployTimeout, EdgeTimeout, HealthTimeout, UndeployTimeout time.Duration

	Log *slog.Logger
	// Ready, if set, is called once requests are served.
	Ready func()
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

// A KnownNode is a node that is expected to join.
type KnownNode struct {
	Name, Role string
	Addresses  []string
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	secrets, err := loadSecrets(cfg.Dir)
	if err != nil {
		return err
	}
	lock := flock.New(filepath.Join(cfg.Dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return fmt.Errorf("another mcp-master is using %s", cfg.Dir)
	}
	defer lock.Close()

	secrets.ca.Lifetime = cfg.CertificateLifetime
	own := secrets.ca.MasterCertificate(cfg.hosts())
	opener, err := secrets.opener()
	if err != nil {
		return err
	}
	hub, err := bus.StartHub(bus.HubConfig{Dir: cfg.Dir, Addr: cfg.Addr, LeafAddr: cfg.LeafAddr, WebsocketAddr: cfg.WebsocketAddr,
		Keys: secrets.Bus, Certificate: own, Log: cfg.Log})
	if err != nil {
		return err
	}
	defer hub.Close()
	st, err := state.Open(ctx, hub.Conn, cfg.Log)
	if err != nil {
		return err
	}
	nodes, err := fleet.Start(cfg.fleet(), st, hub, secrets.ca, cfg.Log)
	if err != nil {
		return err
	}
	defer nodes.Stop()

	operators := &users.Users{State: st, Fleet: nodes, Hub: hub, Keys: secrets.Bus, CA: secrets.ca}
	if err := operators.Start(secrets.Admin); err != nil {
		return err
	}

	zone, stopZone, err := names.Start(names.Config{Zone: cfg.Zone, Listen: cfg.DNSAddr, Masters: cfg.Addresses, Resolvers: cfg.Resolvers, Check: cfg.CheckDNS, MCNS: names.MCNS(cfg.MCNS)}, st, nodes, cfg.Log)
	if err != nil {
		return err
	}
	defer stopZone()
	issuer := &issue.Issuer{State: st, Fleet: nodes, CA: secrets.ca, Opener: opener, ACME: issue.ACME(cfg.ACME), Own: own}
	stopIssuer, err := issuer.Start()
	if err != nil {
		return err
	}
	defer stopIssuer()
	coordinator := rollout.New(cfg.rollout(), st, nodes, zone, cfg.Log)
	ctx, cancel := context.WithCancel(ctx)
	defer coordinator.Resume(ctx)()
	defer cancel()
	for _, mux := range muxes(st, nodes, operators, coordinator, zone, issuer, cfg.Log) {
		stop, err := mux.Serve(hub.Conn, "*")
		if err != nil {
			return err
		}
		defer stop()
	}

	hub.Open()
	cfg.Log.Info("master ready", "addr", cfg.Addr, "leaf_addr", cfg.LeafAddr, "cluster", bus.ClusterID(secrets.ca.Root))
	if cfg.Ready != nil {
		cfg.Ready()
	}
	<-ctx.Done()
	return nil
}

func (cfg Config) hosts() []string {
	var hosts []string
	for _, address := range slices.Concat(cfg.Addresses, cfg.LeafAddresses) {
		if host, _, err := net.SplitHostPort(strings.TrimPrefix(address, "wss://")); err == nil {
			hosts = append(hosts, host)
		}
	}
	return bus.Addresses("", append(hosts, "localhost", "127.0.0.1", "::1")...)
}

func (cfg Config) fleet() fleet.Config {
	c := fleet.Config{JoinAddresses: cfg.Addresses, Leaves: cfg.LeafAddresses, Allowed: cfg.AllowedNodes, MaxNodes: cfg.MaxNodes, ProbeTimeout: cfg.HealthTimeout,
		Rules: subjects.Fleet{Zone: cfg.Zone, ACME: cfg.ACME.Directory, BackendCIDRs: cfg.BackendCIDRs, ConfineNodes: cfg.ConfineNodes}}
	for _, n := range cfg.Nodes {
		c.Known = append(c.Known, fleet.Known(n))
	}
	return c
}

func (cfg Config) rollout() rollout.Config {
	return rollout.Config{Zone: cfg.Zone, AllowedDomains: cfg.AllowedDomains,
		DeployTimeout: cfg.DeployTimeout, EdgeTimeout: cfg.EdgeTimeout, UndeployTimeout: cfg.UndeployTimeout}
}
