// Package fleet knows the nodes: who may join, who is there, and what each one
// reports. Heartbeats and reports stay in memory; only a change of status is
// written. It keeps each connected node in step with its assignment.
package fleet

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/ca"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// startGrace is how long after a start requests wait for nodes to reconnect.
const startGrace = 4 * time.Second

// Config is the fleet's part of the master's configuration.
type Config struct {
	// JoinAddresses and Leaves go into join tokens.
	JoinAddresses, Leaves []string
	// Allowed are the names that may be added; empty allows any.
	Allowed  []string
	MaxNodes int
	// Known are the nodes that the configuration names in advance.
	Known []Known
	// ProbeTimeout is how long a silent node has to answer a probe.
	ProbeTimeout time.Duration
	// Rules has the configuration that every node is told.
	Rules subjects.Fleet
}

// A Known is a node that the configuration names in advance.
type Known struct {
	Name, Role string
	Addresses  []string
}

// A Fleet is the nodes of one cluster.
type Fleet struct {
	cfg     Config
	state   *state.State
	hub     *bus.Hub
	ca      *ca.CA
	log     *slog.Logger
	started time.Time
	doubt   doubt

	ctx        context.Context
	stop       context.CancelFunc
	watchers   sync.WaitGroup
	heartbeats *nats.Subscription

	rostering sync.Mutex // held while the roster is derived, so that an older one never wins
	members   sync.Mutex // held while a node is added, joins, registers or is removed

	mu        sync.Mutex
	nodes     map[string]*watcher
	reporters map[string][]string // the nodes that report each service
	roster    subjects.Fleet
	listeners []func()
	changed   chan struct{} // closed and replaced when a node's status changes
}

// Start brings the hub's accounts in line with the store and watches the nodes.
func Start(cfg Config, st *state.State, hub *bus.Hub, authority *ca.CA, log *slog.Logger) (*Fleet, error) {
	f := &Fleet{
		cfg:       cfg,
		state:     st,
		hub:       hub,
		ca:        authority,
		log:       log,
		nodes:     map[string]*watcher{},
		reporters: map[string][]string{},
		changed:   make(chan struct{}),
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	if err := f.restoreAccounts(); err != nil {
		f.stop()
		return nil, err
	}
	f.started = time.Now()
	f.doubt = doubt{nodes: func() int { return len(st.Nodes.All()) }, probeTime: cfg.ProbeTimeout, lastTick: f.started}
	f.doubt.until = f.started.Add(bus.ReturnTime(f.doubt.nodes()))
	f.UpdateRoster()
	var err error
	if f.heartbeats, err = hub.Conn.Subscribe(subjects.HeartbeatSubject("*"), f.onHeartbeat); err != nil {
		f.stop()
		return nil, err
	}
	for _, n := range st.Nodes.All() {
		if n.Registration != nil {
			f.watch(n.Name)
		}
	}
	f.watchers.Go(func() {
		for bus.Sleep(f.ctx, tickInterval) {
			f.doubt.tick(time.Now())
		}
	})
	return f, nil
}

// Stop ends the watching.
func (f *Fleet) Stop() {
	_ = f.heartbeats.Unsubscribe() // nothing is lost if the connection went first
	f.stop()
	f.watchers.Wait()
}

func (f *Fleet) restoreAccounts() error {
	var errs []error
	for _, r := range f.state.Revoked.All() {
		errs = append(errs, r.Apply(f.hub))
	}
	for _, n := range f.state.Nodes.All() {
		if _, revoked := f.state.Revoked.Get(n.Account); revoked {
			errs = append(errs, f.forget(n.Name))
		} else {
			errs = append(errs, n.Admit(f.hub))
		}
	}
	return errors.Join(errs...)
}

// Masters returns where operators and agents reach the masters, this one first.
func (f *Fleet) Masters() (addresses, leaves []string) {
	addresses, leaves = f.cfg.JoinAddresses, f.cfg.Leaves
	for _, m := range f.state.Masters.All() {
		addresses, leaves = slices.Concat(addresses, m.Addresses), slices.Concat(leaves, m.Leaves)
	}
	return bus.Addresses(addresses...), bus.Addresses(leaves...)
}

// Known returns the nodes that the configuration names in advance.
func (f *Fleet) Known() []Known { return f.cfg.Known }

// OnChange has fn, which must not wait, called after any change to the nodes or to what they report.
func (f *Fleet) OnChange(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listeners = append(f.listeners, fn)
}

func (f *Fleet) notify() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fn := range f.listeners {
		fn()
	}
}

// AwaitReports waits, just after a start, until the nodes that were up have reported. All who wait go on at once, in no order.
func (f *Fleet) AwaitReports(ctx context.Context) {
	ctx, cancel := context.WithDeadline(ctx, f.started.Add(startGrace))
	defer cancel()
	if ctx.Err() != nil {
		return
	}
	for _, n := range f.state.Nodes.All() {
		if n.Registration != nil && n.Status != subjects.NodeUnhealthy {
			f.Await(ctx, n.Name)
		}
	}
}

// Await waits until a node is connected, and reports whether it is.
func (f *Fleet) Await(ctx context.Context, node string) bool {
	for {
		f.mu.Lock()
		changed := f.changed
		f.mu.Unlock()
		if f.Presence(node).Connected() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// Call makes a call to a node. One that is known to be away fails at once.
func Call[Req, Rep any](ctx context.Context, f *Fleet, call subjects.Call[Req, Rep], node string, req Req) (Rep, error) {
	record, _ := f.state.Nodes.Get(node)
	if err := subjects.CheckNodeFeatures(req, node, record.Registration); err != nil {
		return *new(Rep), err
	}
	if err := f.reachable(node); err != nil {
		return *new(Rep), err
	}
	return bus.Request(ctx, f.hub.Conn, call, node, req)
}

// List gathers a list from a node, as Call does one reply.
func List[T any](
	ctx context.Context, f *Fleet, call subjects.Call[subjects.PageRequest, subjects.Page[T]], node string,
) ([]T, error) {
	if err := f.reachable(node); err != nil {
		return nil, err
	}
	return bus.RequestAll(ctx, f.hub.Conn, call, node)
}

// OpenWork starts some work on a node's volumes.
func (f *Fleet) OpenWork(ctx context.Context, node string, req subjects.WorkRequest) (*bus.Stream, error) {
	req.Service, req.User, req.Stream = req.Workload.Definition.Name, subjects.Master, bus.NewStreamID()
	if _, err := Call(ctx, f, subjects.VolumeWork, node, req); err != nil {
		return nil, err
	}
	return bus.OpenStream(ctx, f.hub.Conn, node, subjects.Master, req.Stream)
}

func (f *Fleet) reachable(node string) error {
	if p := f.Presence(node); !p.Connected() {
		return subjects.Errorf(subjects.CodeUnreachable, "node %s is unreachable: %s", node, p.Reason)
	}
	return nil
}
