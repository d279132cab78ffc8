// Package state is what the master has decided, as it stands in the store.
// Nothing here is observed: what nodes report lives in package fleet.
package state

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"

	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/subjects"
)

const (
	generationKey = "generation"
	eventTimeout  = 12 * time.Second
	// maxLeap keeps a node that reports an absurd generation from using them all up.
	maxLeap = 1 << 24
)

// State is the master's buckets.
type State struct {
	Nodes              *kv.Table[Node]
	Revoked            *kv.Table[Revocation]
	Users              *kv.Table[User]
	Services           *kv.Table[Service]
	Placements         *kv.Table[Placement]
	EdgeRoutes         *kv.Table[EdgeRoute]
	Orders             *kv.Table[Order]
	Accounts           *kv.Table[Account]
	DNSRecords         *kv.Table[DNSRecord]
	Supplied           *kv.Table[subjects.Supplied]
	Secrets            *kv.Table[Secret]
	Images             *kv.Table[subjects.PushedImage]
	Tags               *kv.Table[Tag]
	ImageChecks        *kv.Table[ImageCheck]
	Snapshots          *kv.Table[subjects.Snapshot]
	Repositories       *kv.Table[Repository]
	Offsite            *kv.Table[subjects.Snapshot]
	Files              *kv.Table[files.File]
	Masters            *kv.Table[subjects.Member]
	Mirrored           *kv.Table[Mirrored]
	Alerts             *kv.Table[Alert]
	Sessions           *kv.Table[Session]
	Durables, Webhooks *kv.Table[subjects.Durable]
	Indexes
	// Providers are those of the master's configuration, by name.
	Providers map[string]Provider
	// NewID returns an id that no other has.
	NewID func() string

	store     *kv.Store
	revisions *kv.Archive[Revision]
	counters  *kv.Table[uint64]
	floor     atomic.Uint64
	log       *slog.Logger

	changingBundles sync.Mutex
	bundles         *kv.Table[storedBundle]
	bundleParts     *kv.Archive[[]byte]
}

// Open reads the store.
func Open(ctx context.Context, store *kv.Store, log *slog.Logger) (*State, error) {
	err := store.Prepare(ctx, "nodes", "revoked", "users", "services", "placements", "edge_routes", "certificates", "mirrored",
		"secrets", "images", "snapshots", "alerts", "readers", "repositories", bundleBucket, files.Bucket)
	if err != nil {
		return nil, err
	}
	s := &State{store: store, log: log, NewID: NewID}
	s.revisions, err = kv.OpenArchive[Revision](ctx, store, "services")
	if err != nil {
		return nil, err
	}
	s.bundleParts, err = kv.OpenArchive[[]byte](ctx, store, bundleBucket)
	if err != nil {
		return nil, err
	}
	var loading errgroup.Group
	for _, table := range []func() error{
		load(ctx, store, &s.Nodes, "nodes", ">"),
		load(ctx, store, &s.Revoked, "revoked", ">"),
		load(ctx, store, &s.Users, "users", ">"),
		load(ctx, store, &s.Services, "services", "*"),
		load(ctx, store, &s.Placements, "placements", ">"),
		load(ctx, store, &s.EdgeRoutes, "edge_routes", ">"),
		load(ctx, store, &s.Orders, "certificates", "order.>"),
		load(ctx, store, &s.Accounts, "certificates", "account.>"),
		load(ctx, store, &s.DNSRecords, "certificates", "record.>"),
		load(ctx, store, &s.Supplied, "certificates", "supplied.>"),
		load(ctx, store, &s.Mirrored, "mirrored", ">"),
		load(ctx, store, &s.Secrets, "secrets", ">"),
		load(ctx, store, &s.Images, "images", "*"),
		load(ctx, store, &s.Tags, "images", "tag.*"),
		load(ctx, store, &s.ImageChecks, "images", "check.*"),
		load(ctx, store, &s.Snapshots, "snapshots", ">"),
		load(ctx, store, &s.Repositories, "repositories", "*"),
		load(ctx, store, &s.Offsite, "repositories", "*.*.*"),
		load(ctx, store, &s.Files, files.Bucket, ">"),
		load(ctx, store, &s.bundles, bundleBucket, "*.*"),
		load(ctx, store, &s.Alerts, "alerts", ">"),
		load(ctx, store, &s.Durables, "readers", "user.>"),
		load(ctx, store, &s.Webhooks, "readers", "webhook.*"),
		load(ctx, store, &s.Sessions, "readers", "session.*"),
		load(ctx, store, &s.Masters, "meta", "member.*"),
		load(ctx, store, &s.counters, "meta", generationKey),
	} {
		loading.Go(table)
	}
	if err := loading.Wait(); err != nil {
		return nil, err
	}
	s.index()
	return s, nil
}

func load[T any](ctx context.Context, store *kv.Store, table **kv.Table[T], bucket, filter string) func() error {
	return func() (err error) {
		*table, err = kv.Load[T](ctx, store, bucket, filter)
		return err
	}
}

// NewStamp returns a stamp that follows all that were issued or seen. One
// counter serves every entry, so a record can be deleted and made again.
func (s *State) NewStamp() (subjects.Stamp, error) {
	stamp := subjects.Stamp{Change: s.NewID()}
	err := s.counters.Update(generationKey, func(n *uint64) error {
		*n = max(*n, s.floor.Load()) + 1
		stamp.Generation = *n
		return nil
	})
	return stamp, err
}

// Saw notes a generation that a node has, which after a restored backup may be
// ahead of the store.
func (s *State) Saw(generation uint64) {
	issued, _ := s.counters.Get(generationKey)
	generation = min(generation, issued+maxLeap)
	for {
		floor := s.floor.Load()
		if generation <= floor || s.floor.CompareAndSwap(floor, generation) {
			return
		}
	}
}

// NewID returns a random id.
func NewID() string { return rand.Text()[:16] }

// Stamped makes an event the master's, of this moment.
func Stamped(e subjects.Event) subjects.Event {
	e.ID, e.Time, e.Source = nuid.Next(), time.Now().UTC(), subjects.Master
	if e.Severity == "" {
		e.Severity = subjects.SeverityInfo
	}
	return e
}

// Emit stores and logs an event of the master's.
func (s *State) Emit(e subjects.Event) {
	e = Stamped(e)
	s.log.Info(e.Message, "event", e.Kind)
	ctx, cancel := context.WithTimeout(s.store.Context(), eventTimeout)
	defer cancel()
	if err := s.store.Publish(ctx, e); err != nil {
		s.log.Error("could not store an event", "event", e.Kind, "err", err)
	}
}

// Events returns a service's latest events.
func (s *State) Events(ctx context.Context, service string) ([]subjects.Event, error) {
	const shown, searched = 10, 500
	page, err := s.store.Events(ctx, subjects.EventsRequest{EventFilter: subjects.EventFilter{Service: service}, Last: searched})
	events := []subjects.Event{}
	for _, e := range page.Items[max(len(page.Items)-shown, 0):] {
		events = append(events, e.Event)
	}
	return events, err
}
