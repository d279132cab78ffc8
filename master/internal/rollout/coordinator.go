// Package rollout changes services. Each change is checked whole, then written
// to the service's record, and only then carried out, by steps that can all be
// repeated. Changes to one service take turns.
package rollout

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/names"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Config is the coordinator's part of the master's configuration.
type Config struct {
	Zone string
	// AllowedDomains confine public hostnames; empty allows any.
	AllowedDomains                              []string
	DeployTimeout, EdgeTimeout, UndeployTimeout time.Duration
	// HealDelay is how long services stay on a node that is unhealthy, and StartDelay on one not heard since the start.
	HealDelay, StartDelay time.Duration
	SnapshotTimeout       time.Duration
	// Retain is how many snapshots of a service are kept, unless it says otherwise.
	Retain int
	Files  files.Files
	Opener *bus.Opener
}

// A Coordinator carries out the changes to every service.
type Coordinator struct {
	cfg       Config
	state     *state.State
	fleet     *fleet.Fleet
	zone      *names.Zone
	log       *slog.Logger
	claimants *kv.Index[state.Service]

	// admitting is held from checking a change until it is recorded, so that two
	// cannot both take one hostname, port or last bit of room.
	admitting sync.Mutex

	waiting atomic.Value // the healer's notices

	mu    sync.Mutex
	turns map[string]chan struct{} // closed when a service's change ends
}

// New returns a Coordinator.
func New(cfg Config, st *state.State, f *fleet.Fleet, zone *names.Zone, log *slog.Logger) *Coordinator {
	return &Coordinator{cfg: cfg, state: st, fleet: f, zone: zone, log: log, claimants: st.Services.Index(claimTerms), turns: map[string]chan struct{}{}}
}

// A change is one operation on one service, from its turn to its result.
type change struct {
	*Coordinator
	name   string
	actor  string
	result subjects.Result
	// unfit are the architectures that placement must avoid.
	unfit []string
}

// change waits for a service's turn and runs do in it.
func (c *Coordinator) change(ctx context.Context, name string, do func(*change) error) (subjects.Result, error) {
	if err := spec.CheckName(name); err != nil {
		return subjects.Result{}, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	return c.inTurn(ctx, name, subjects.Result{Service: name}, func(ch *change) error {
		if ch.record().Transfer.Holds() {
			if err := ch.endTransfer(bus.Quietly(ctx)); ch.record().Transfer.Holds() {
				return fmt.Errorf("the data of %s is half restored, and nothing else can be done until that is undone: %w", name, err)
			}
		}
		return do(ch)
	})
}

func (c *Coordinator) inTurn(ctx context.Context, name string, result subjects.Result, do func(*change) error) (subjects.Result, error) {
	c.fleet.Settled(ctx)
	release, err := c.takeTurn(ctx, name)
	if err != nil {
		return subjects.Result{}, err
	}
	defer release()
	ch := &change{Coordinator: c, name: name, actor: bus.Caller(ctx), result: result}
	err = do(ch)
	return ch.result, err
}

func (c *Coordinator) takeTurn(ctx context.Context, name string) (release func(), err error) {
	waiting := sync.OnceFunc(func() {
		bus.Report(ctx, subjects.Step{Name: "queue", Status: subjects.StepOK, Detail: "waiting for another change to " + name})
	})
	for {
		release, turn := c.tryTurn(name)
		if release != nil {
			return release, nil
		}
		waiting()
		select {
		case <-turn:
		case <-ctx.Done():
			return nil, errStopping
		}
	}
}

// tryTurn takes a turn that is free, and else returns the one to wait for.
func (c *Coordinator) tryTurn(name string) (release func(), busy <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if turn, ok := c.turns[name]; ok {
		return nil, turn
	}
	turn := make(chan struct{})
	c.turns[name] = turn
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.turns, name)
		close(turn)
	}, nil
}

var errStopping = subjects.Errorf(subjects.CodeUnreachable, "the master is stopping, or no longer leads; what it had recorded is finished or undone when one leads again")

func (ch *change) record() state.Service {
	record, _ := ch.state.Services.Get(ch.name)
	return record
}

func (ch *change) write(edit func(*state.Service)) error {
	return ch.state.Services.Update(ch.name, func(s *state.Service) error {
		s.Name = ch.name
		edit(s)
		return nil
	})
}

func (ch *change) step(ctx context.Context, name, status, detail string) {
	step := subjects.Step{Name: name, Status: status, Detail: detail}
	if status == subjects.StepWarning && slices.Contains(ch.result.Steps, step) {
		return
	}
	ch.result.Steps = append(ch.result.Steps, step)
	bus.Report(ctx, step)
}

func (ch *change) emit(kind string, severity subjects.Severity, message string, data map[string]string) {
	ch.state.Emit(subjects.Event{Kind: kind, Severity: severity, Service: ch.name, Actor: ch.actor, Message: message, Data: data})
}
