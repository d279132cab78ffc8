// Package agent does on one node what the master decided. It boots from its
// directory alone, so what it runs and serves never depends on the master.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gofrs/flock"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/edge"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/agent/internal/images"
	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/outbox"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/agent/internal/runtime/process"
	"github.com/metacircular/mcp/agent/internal/service"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Config configures an agent. It has no defaults: every field that matters must be set.
type Config struct {
	// Dir is the directory that Join made.
	Dir string
	// Masters are the addresses that take leaf links, best first.
	Masters []string
	// Addresses are where other nodes reach this one, and Listen is the IP:PORT behind them.
	Addresses []string
	Listen    string
	// Bind is the IP of the routes' listeners; empty for all.
	Bind string

	Runtime Runtime
	// Processes, if set, stands in for the runtime of plain processes. Only mcp's own benchmarks can make one.
	Processes runtime.Runtime

	// PortMap moves listeners. A value of 0 is any free port, and the key 0
	// stands for every port that is not listed.
	PortMap map[int]int
	// InternalCIDRs, and the fleet's own nodes, may use routes that are not public.
	InternalCIDRs  []netip.Prefix
	MaxConnections int
	// TunnelAddresses are where nodes reach an edge's port 443; empty to derive them.
	TunnelAddresses []string
	// PublicIPs are those that public hostnames should lead to, if it is an edge.
	PublicIPs []netip.Addr

	Version string
	Log     *slog.Logger
	// Ready, if set, is called once the node serves what is on its disk.
	Ready func()
	// Monitor, if set, is told where its metrics and its health come from.
	Monitor func(collect func(chan<- prometheus.Metric), health func() error)
}

// An agent is a running node.
type agent struct {
	cfg      Config
	id       *identity
	leaf     *bus.Leaf
	events   *outbox.Outbox
	network  *hop.Network
	proxy    *proxy.Proxy
	certs    *certs.Store
	names    *names.Book
	engine   *engineLink
	services *service.Manager
	routes   *edge.Routes
	pulse    *pulse
	syncer   syncer
	stopping atomic.Bool
	// failingCerts is as of the last review.
	failingCerts atomic.Pointer[[]string]
}

// Run runs the node until ctx ends. Its instances go on running after that.
func Run(ctx context.Context, cfg Config) error {
	id, err := loadIdentity(cfg.Dir)
	if err != nil {
		return err
	}
	lock := flock.New(filepath.Join(cfg.Dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return fmt.Errorf("another mcp-agent is using %s", cfg.Dir)
	}
	defer lock.Close()
	listener, err := net.Listen("tcp", cfg.Listen)
	if err != nil && len(cfg.Addresses) == 0 { // no other node needs it
		cfg.Log.Warn("the node's loopback address is taken; using a free port", "err", err)
		listener, err = net.Listen("tcp", "127.0.0.1:0")
	}
	if err != nil {
		return fmt.Errorf("open the node's address: %w; change [node] listen if another program has it", err)
	}
	defer listener.Close()

	a := &agent{cfg: cfg, id: id, events: outbox.Load(filepath.Join(cfg.Dir, "events"), id.Node, cfg.Log), pulse: newPulse()}
	toMaster := bus.MasterTLS(id.ca)
	toMaster.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return a.certs.Identity(), nil }
	a.leaf, err = bus.StartLeaf(bus.LeafConfig{Node: id.Node, Addresses: a.masters, TLS: toMaster,
		Credentials: filepath.Join(cfg.Dir, credentialsFile), Log: cfg.Log})
	if err != nil {
		return err
	}
	defer a.leaf.Close()
	if a.engine, err = openEngine(ctx, cfg.Runtime, id, cfg.Log); err != nil {
		return err
	}
	defer a.engine.close()

	a.network = hop.New(id.Node, func() *tls.Certificate { return a.certs.Identity() }, id.ca, cfg.Log)
	a.certs = certs.New(certs.Config{Dir: filepath.Join(cfg.Dir, "certs"), Node: id.Node, Conn: a.leaf.Conn, Fleet: a.network.Fleet, Emit: a.events.Emit, Changed: a.pulse.changed, Log: cfg.Log}, filepath.Join(cfg.Dir, certificateFile))
	a.proxy = proxy.New(proxy.Config{Bind: cfg.Bind, PortMap: cfg.PortMap, InternalCIDRs: cfg.InternalCIDRs,
		MaxConnections: cfg.MaxConnections, Admin: a.serveAdmin, Certs: a.certs, Network: a.network, Log: cfg.Log})
	if id.Edge { // tunnels come before the routes that need them
		_, _ = a.proxy.Reserve([]int{spec.HTTPSPort}) // each route on it reports a port that cannot be opened
	}
	a.load()
	defer a.services.Close()
	defer a.proxy.Close()
	a.proxy.ServeNode(listener)

	stop, err := a.commands().Serve(a.leaf.Conn, id.Node)
	if err != nil {
		return err
	}
	defer stop()
	cfg.Log.Info("agent ready", "node", id.Node, "role", id.Role, "listen", listener.Addr(), "engine", a.engine.kind)
	if cfg.Monitor != nil {
		cfg.Monitor(a.collect, a.health)
	}
	if cfg.Ready != nil {
		cfg.Ready()
	}

	var tasks sync.WaitGroup
	linked, unlink := context.WithCancel(context.WithoutCancel(ctx))
	tasks.Go(func() { a.leaf.Link(linked, a.session) })
	tasks.Go(func() {
		<-ctx.Done()
		a.farewell(linked)
		unlink()
	})
	tasks.Go(func() { a.events.Run(ctx, a.leaf.Conn) })
	tasks.Go(func() { a.certs.Run(ctx) })
	tasks.Go(func() { a.review(ctx) })
	tasks.Wait()
	return nil
}

// masters returns the configured addresses, and then those of the other masters.
func (a *agent) masters() []string {
	return bus.Addresses("", slices.Concat(a.cfg.Masters, a.network.Fleet().Masters)...)
}

// load brings up the assignment on disk. What cannot be read is reported, and the rest runs.
func (a *agent) load() {
	dir, p := a.cfg.Dir, a.proxy
	fleetErr, namesErr := a.loadFleet(), a.loadNames()
	var servicesErr, routesErr error
	a.services, servicesErr = service.Load(service.Config{
		Dir: filepath.Join(dir, "services"), Owner: a.id.owner(), Engine: a.engine.client, Processes: cmp.Or[runtime.Runtime](a.cfg.Processes, process.New(dir)),
		AllowExec: a.cfg.Runtime.allowsExec(), SecretsDir: filepath.Join(dir, "secrets"), Secret: a.secret,
		Images: images.Load(images.Config{Dir: dir, Node: a.id.Node, Engine: a.engine.client, Conn: a.leaf.Conn, Login: a.login, Log: a.cfg.Log}),
		Podman: a.engine.kind == engine.Podman, Names: a.names, Proxy: p, Certs: a.certs, Emit: a.events.Emit, Changed: a.pulse.changed, Log: a.cfg.Log})
	a.routes, routesErr = edge.Load(edge.Config{Dir: filepath.Join(dir, "routes"), Proxy: p, Certs: a.certs, Emit: a.events.Emit})
	for _, err := range []error{fleetErr, namesErr, servicesErr, routesErr} {
		if err != nil {
			a.events.Emit(subjects.Event{Kind: subjects.EventAgentProblem, Severity: subjects.SeverityError, Message: "while starting: " + err.Error()})
		}
	}
}
