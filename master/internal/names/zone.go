// Package names keeps the internal zone, and checks public hostnames. The zone
// is derived from the store and from what nodes report, and is never stored. DNS
// answers, the nodes' copies and an MCNS server all follow it.
package names

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// reviewInterval makes up for a change that gave no notice, and gap joins changes that come close together.
	reviewInterval, gap = 5 * time.Second, 20 * time.Millisecond
	// A large zone is derived less often, so that this takes only a small part of a core.
	restFactor, longestGap         = 20, time.Second
	unnoticedFactor, longestReview = 500, time.Minute
	ttl                            = 5
	// CacheTime is how long a client may go on using a name's old address. Go keeps a hosts file as long as the TTL.
	CacheTime = (ttl + 1) * time.Second
)

// Config is the names' part of the master's configuration.
type Config struct {
	Zone string
	// HistoryFile caches which names have changed lately.
	HistoryFile string
	// Listen is the DNS server's IP:PORT; empty for none.
	Listen string
	// Masters are the master's own addresses.
	Masters []string
	// Resolvers are IP:PORT; empty for the machine's own.
	Resolvers []string
	// Check has each deploy look its public hostnames up.
	Check bool
	// MakesRecords reports whether a hostname needs no such look, since mcp makes its records.
	MakesRecords func(hostname string) bool
	MCNS         MCNS
}

// A Zone is the names of one cluster.
type Zone struct {
	cfg   Config
	state *state.State
	fleet *fleet.Fleet
	log   *slog.Logger
	hosts *hosts
	mcns  *mirror

	deriving sync.Mutex
	outdated atomic.Bool
	current  atomic.Pointer[snapshot]
	reported chan struct{} // closed once the nodes have had time to report
	wake     chan struct{}
}

// A snapshot is the zone at one moment. It never changes.
type snapshot struct {
	serial  uint32
	records map[string]subjects.Record
	// parents are the names that exist only because others are under them.
	parents map[string]bool
}

// Start serves the zone until stop.
func Start(cfg Config, st *state.State, f *fleet.Fleet, log *slog.Logger) (z *Zone, stop func(), err error) {
	z = &Zone{cfg: cfg, state: st, fleet: f, log: log, reported: make(chan struct{}), wake: make(chan struct{}, 1)}
	z.hosts = &hosts{resolver: ResolverOf(cfg.Resolvers), changed: z.poke, known: map[string]*host{}}
	z.current.Store(new(snapshot))
	if z.mcns, err = newMirror(cfg, st, log); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	if err := z.serveDNS(ctx, &tasks); err != nil {
		cancel()
		return nil, nil, err
	}
	f.OnChange(z.poke)
	tasks.Go(func() { z.run(ctx) })
	return z, func() {
		cancel()
		tasks.Wait()
		z.hosts.lookups.Wait()
	}, nil
}

func (z *Zone) poke() { poke(z.wake) }

func (z *Zone) run(ctx context.Context) {
	z.fleet.AwaitReports(ctx)
	z.derive()
	z.hosts.await(ctx)
	z.derive()
	close(z.reported)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	copies := &copies{
		fleet:   z.fleet,
		state:   z.state,
		log:     z.log,
		journal: journal{path: z.cfg.HistoryFile},
		wake:    make(chan struct{}, 1),
		sent:    map[string]string{},
		heard:   map[string]string{},
	}
	tasks.Go(func() { copies.run(ctx, z.current.Load) })
	if z.mcns != nil {
		tasks.Go(func() { z.mcns.run(ctx, z.current.Load) })
	}
	var took time.Duration
	for noticed, began := true, time.Now(); ctx.Err() == nil; {
		if noticed || time.Since(began) > min(unnoticedFactor*took, longestReview) {
			began = time.Now()
			z.derive()
			took = time.Since(began)
		}
		copies.poke()
		bus.Sleep(ctx, min(max(gap, restFactor*took), longestGap))
		select {
		case <-ctx.Done():
		case <-z.wake:
			noticed = bus.Sleep(ctx, gap)
		case <-time.After(reviewInterval):
			noticed = false
		}
	}
}

// List lists the zone.
func (z *Zone) List(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Record], error) {
	z.fleet.AwaitReports(ctx)
	return bus.PageOf(slices.Collect(maps.Values(z.derive().records)), func(r subjects.Record) string { return r.Name }, req), nil
}

// Publish brings the zone up to date after a change to a service, and has MCNS follow.
func (z *Zone) Publish(ctx context.Context, service string) error {
	z.outdated.Store(true)
	z.poke()
	if z.mcns == nil {
		return nil
	}
	z.fresh()
	return z.mcns.publish(ctx, z.current.Load, service)
}

// fresh returns a zone that has what was published. So it is a query that waits for a large zone, and not each deploy.
func (z *Zone) fresh() *snapshot {
	z.deriving.Lock()
	defer z.deriving.Unlock()
	if z.outdated.Load() {
		return z.deriveLocked()
	}
	return z.current.Load()
}

func (z *Zone) derive() *snapshot {
	z.deriving.Lock()
	defer z.deriving.Unlock()
	return z.deriveLocked()
}

func (z *Zone) deriveLocked() *snapshot {
	z.outdated.Store(false)
	old, records := z.current.Load(), z.records()
	if maps.EqualFunc(records, old.records, same) {
		return old
	}
	now := &snapshot{serial: max(old.serial+1, uint32(time.Now().Unix())), records: records, parents: map[string]bool{}}
	for name := range records {
		for name != z.cfg.Zone {
			_, name, _ = strings.Cut(name, ".")
			now.parents[name] = true
		}
	}
	z.current.Store(now)
	if z.mcns != nil {
		z.mcns.poke()
	}
	return now
}

func same(a, b subjects.Record) bool {
	return a.Name == b.Name && a.Service == b.Service && a.Ready == b.Ready && a.NameOnly == b.NameOnly &&
		slices.Equal(a.Nodes, b.Nodes) && slices.Equal(a.IPs, b.IPs) && slices.Equal(a.Ports, b.Ports) &&
		slices.Equal(a.TCPPorts, b.TCPPorts) && slices.Equal(a.UDPPorts, b.UDPPorts) &&
		slices.Equal(a.From, b.From) && slices.Equal(a.Standby, b.Standby)
}

func poke(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
