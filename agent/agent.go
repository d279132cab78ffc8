// Package agent does on one node what the master decided. It boots from its
// directory alone, so what it runs and serves never depends on the master.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/metacircular/mcp/agent/internal/calls"
	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/edge"
	"github.com/metacircular/mcp/agent/internal/handover"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/agent/internal/images"
	"github.com/metacircular/mcp/agent/internal/inside"
	"github.com/metacircular/mcp/agent/internal/logs"
	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/outbox"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/agent/internal/runtime/process"
	"github.com/metacircular/mcp/agent/internal/secrets"
	"github.com/metacircular/mcp/agent/internal/service"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const defaultLogSize, defaultLogAge = 20 << 20, 30 * 24 * time.Hour

// ownFolders are those of the agent's directory that only the agent writes to, and that hold none of a user's files.
var ownFolders = []string{
	".", "certs", "created", "data", "events", "layers", "logs/*", "names", "names/*", "offsite", "route-secrets", "routes",
	"secrets/*", "services",
}

// Config configures an agent. Every field that matters must be set, unless it names a default.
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
	InternalCIDRs []netip.Prefix
	// TrustedProxies are those whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
	MaxConnections int
	// TunnelAddresses are where nodes reach an edge's port 443; empty to derive them.
	TunnelAddresses []string
	// PublicIPs are those that public hostnames should lead to, if it is an edge.
	PublicIPs []netip.Addr

	// LogSize bounds the bytes that are kept of each component's removed instances, and LogAge how long. Zero is the default.
	LogSize int64
	LogAge  time.Duration

	// Handover, if set, lets another process take over. This program must then be mcp-agent.
	Handover *Handover

	Version string
	Log     *slog.Logger
	// Ready, if set, is called once the node serves what is on its disk.
	Ready func()
	// Monitor, if set, serves its metrics and its health until stop.
	Monitor func(collect func(chan<- prometheus.Metric), health func() error) (stop func(), err error)
}

// A Handover is how a process is restarted, or upgraded, without closing its listeners.
type Handover struct {
	// Restart asks for one.
	Restart <-chan os.Signal
	// Done is told the successor's process id.
	Done func(pid int)
}

// An agent is a running node.
type agent struct {
	*life
	listeners *handover.Listeners
	// stops undo the start of all but the proxy, last first.
	stops            []func()
	id               *identity
	leaf             *bus.Leaf
	events           *outbox.Outbox
	network          *hop.Network
	proxy            *proxy.Proxy
	certs            *certs.Store
	names            *names.Book
	calls            *calls.Helper
	engine           *engineLink
	inside           *inside.Ports // nil unless the engine is rootless podman
	services         *service.Manager
	routes           *edge.Routes
	pulse            *pulse
	gauge            gauge
	syncer           syncer
	stopping, synced atomic.Bool
	// failingCerts is as of the last review.
	failingCerts atomic.Pointer[[]string]
}

// start brings a node up from its directory, and reports news.
func (l *life) start(ctx context.Context, listeners *handover.Listeners, news []subjects.Event) (_ *agent, err error) {
	a := &agent{life: l, listeners: listeners, pulse: newPulse()}
	defer listeners.DropLeftBut(proxy.ForwardPrefix) // those are asked for once the instances have been looked at
	for _, step := range []func(context.Context) error{a.claim, a.connect, a.serve, a.control} {
		if err := step(ctx); err != nil {
			a.close()
			listeners.DropLeft()
			return nil, err
		}
	}
	for _, e := range news {
		a.events.Emit(e)
	}
	l.cfg.Log.Info("agent ready", "node", a.id.Node, "role", a.id.Role, "listen", a.proxy.NodeAddr(), "engine", a.engine.kind)
	if l.cfg.Ready != nil && l.predecessor == nil {
		l.cfg.Ready()
	}
	return a, nil
}

// stopControl leaves only the proxy, with the routes that it has.
func (a *agent) stopControl() {
	for _, stop := range slices.Backward(a.stops) {
		stop()
	}
}

func (a *agent) close() {
	a.stopControl()
	if a.proxy != nil {
		a.proxy.Close()
	}
}

// claim keeps other agents out of the directory.
func (a *agent) claim(context.Context) (err error) {
	dir := a.cfg.Dir
	if a.id, err = loadIdentity(dir); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil || !locked {
		return cmp.Or(err, fmt.Errorf("another mcp-agent is using %s", dir))
	}
	a.stops = append(a.stops, func() { lock.Close() })
	disk.Sweep(dir, ownFolders...)
	a.events = outbox.Load(filepath.Join(dir, "events"), a.id.Node, a.cfg.Log)
	// Neither matters enough to keep a node with a full disk from starting.
	_ = os.WriteFile(filepath.Join(dir, "pid"), fmt.Appendln(nil, os.Getpid()), 0o644)
	if a.predecessor == nil && a.programs.State().Trying {
		_ = a.programs.End("", errors.New("the agent was stopped while it tried the program"))
	}
	return nil
}

// connect prepares the ways to the master and the engine. Neither has to answer.
func (a *agent) connect(ctx context.Context) (err error) {
	toMaster := bus.MasterTLS(a.id.ca)
	toMaster.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return a.certs.Identity(), nil }
	a.leaf, err = bus.StartLeaf(bus.LeafConfig{
		Node:        a.id.Node,
		Addresses:   a.masters,
		Nodes:       func() int { return len(a.network.Fleet().Peers) },
		TLS:         toMaster,
		Credentials: filepath.Join(a.cfg.Dir, credentialsFile),
		Log:         a.cfg.Log,
	})
	if err != nil {
		return err
	}
	a.stops = append(a.stops, a.leaf.Close)
	a.engine, err = openEngine(ctx, a.cfg.Runtime, a.id, a.cfg.Log)
	if err == nil {
		a.stops = append(a.stops, a.engine.close)
	}
	return err
}

// serve runs and serves the assignment on disk.
func (a *agent) serve(context.Context) error {
	cfg, id := a.cfg, a.id
	listener, err := a.listeners.Listen("node", cfg.Listen)
	if err != nil && len(cfg.Addresses) == 0 { // no other node needs it
		cfg.Log.Warn("the node's loopback address is taken; using a free port", "err", err)
		listener, err = a.listeners.Listen("node", "127.0.0.1:0")
	}
	if err != nil {
		return fmt.Errorf("open the node's address: %w; change [node] listen if another program has it", err)
	}
	a.network = hop.New(id.Node, func() *tls.Certificate { return a.certs.Identity() }, id.ca, cfg.Log)
	a.certs = certs.New(certs.Config{
		Dir:     filepath.Join(cfg.Dir, "certs"),
		Node:    id.Node,
		Conn:    a.leaf.Conn,
		Fleet:   a.network.Fleet,
		Emit:    a.events.Emit,
		Changed: a.pulse.changed,
		Log:     cfg.Log,
	}, filepath.Join(cfg.Dir, certificateFile))
	a.proxy = proxy.New(proxy.Config{
		Bind:           cfg.Bind,
		PortMap:        cfg.PortMap,
		Listen:         a.listeners.Listen,
		ListenUDP:      a.listeners.ListenUDP,
		InternalCIDRs:  cfg.InternalCIDRs,
		TrustedProxies: cfg.TrustedProxies,
		MaxConnections: cfg.MaxConnections,
		Admin:          a.serveAdmin,
		DialMaster:     a.dialDashboard,
		Certs:          a.certs,
		Network:        a.network,
		Zone:           lateZone{a},
		Emit:           a.events.Emit,
		EngineHasDNS:   a.engine.kind == engine.Podman && !a.engine.rootless && cfg.Bind == "",
		Log:            cfg.Log,
	})
	if id.Edge { // tunnels come before the routes that need them
		_, _ = a.proxy.Reserve(subjects.Route{Port: spec.HTTPSPort}) // each route on it reports a port that cannot be opened
	}
	a.load()
	a.stops = append(a.stops, a.calls.Close, a.services.Close)
	a.proxy.Serve(listener)
	return nil
}

// control takes the master's commands, and reports to it.
func (a *agent) control(ctx context.Context) error {
	stop, err := a.commands().Serve(a.leaf.Conn, a.id.Node)
	if err == nil && a.cfg.Monitor != nil {
		a.stops = append(a.stops, stop)
		stop, err = a.cfg.Monitor(a.collect, a.health)
	}
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	tasks.Go(func() { a.leaf.Link(ctx, a.session) })
	tasks.Go(func() { a.events.Run(ctx, a.leaf.Conn) })
	tasks.Go(func() { a.certs.Run(ctx) })
	tasks.Go(func() { a.review(ctx) })
	if a.engine.client != nil {
		tasks.Go(func() { a.calls.Run(ctx, a.names) })
	}
	tasks.Go(func() {
		a.services.AwaitReports(ctx)
		a.listeners.DropLeft()
		if a.inside != nil {
			a.inside.Run(ctx, a.services.AnyRunning)
		}
	})
	if p := a.predecessor; p != nil {
		tasks.Go(func() { a.prove(ctx, p) })
	}
	a.stops = append(a.stops, stop, func() {
		a.farewell(ctx)
		cancel()
		tasks.Wait()
	})
	return nil
}

// masters returns the configured addresses, and then those of the other masters.
func (a *agent) masters() []string {
	return bus.Addresses(slices.Concat(a.cfg.Masters, a.network.Fleet().Masters)...)
}

// load brings up the assignment on disk. What cannot be read is reported, and the rest runs.
func (a *agent) load() {
	dir, p := a.cfg.Dir, a.proxy
	fleetErr, namesErr := a.loadFleet(), a.loadNames()
	var beforeStart func(context.Context)
	if a.inside != nil {
		beforeStart = a.inside.Refresh
	}
	var servicesErr, routesErr error
	a.services, servicesErr = service.Load(service.Config{
		Dir:        filepath.Join(dir, "services"),
		Owner:      a.id.owner(),
		Engine:     a.engine.client,
		Processes:  cmp.Or[runtime.Runtime](a.cfg.Processes, process.New(dir)),
		AllowExec:  a.cfg.Runtime.allowsExec(),
		SecretsDir: filepath.Join(dir, "secrets"),
		Secret:     a.secret,
		Files:      a.filesPart,
		Images: images.Load(images.Config{
			Dir:    dir,
			Node:   a.id.Node,
			Engine: a.engine.client,
			Conn:   a.leaf.Conn,
			Login:  a.login,
			Log:    a.cfg.Log,
		}),
		Podman:      a.engine.kind == engine.Podman,
		Rootless:    a.engine.rootless,
		BeforeStart: beforeStart,
		Names:       a.names,
		Calls:       a.calls,
		IsEdge:      a.id.Edge,
		Proxy:       p,
		Certs:       a.certs,
		LogLimits:   logs.Limits{MaxSize: cmp.Or(a.cfg.LogSize, defaultLogSize), MaxAge: cmp.Or(a.cfg.LogAge, defaultLogAge)},
		Emit:        a.events.Emit,
		Changed:     a.pulse.changed,
		Log:         a.cfg.Log,
	})
	a.routes, routesErr = edge.Load(edge.Config{
		Dir:     filepath.Join(dir, "routes"),
		Proxy:   p,
		Certs:   a.certs,
		Secrets: secrets.Store{Dir: filepath.Join(dir, "route-secrets"), Get: a.secret},
		Emit:    a.events.Emit,
	})
	for _, err := range []error{fleetErr, namesErr, servicesErr, routesErr} {
		if err != nil {
			a.events.Emit(subjects.Event{
				Kind:     subjects.EventAgentProblem,
				Severity: subjects.SeverityError,
				Message:  "while starting: " + err.Error(),
			})
		}
	}
}
