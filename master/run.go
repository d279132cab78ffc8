package master

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/shirou/gopsutil/v4/disk"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/members"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// reserve is the free space under which nothing more is written, so that NATS never finds the disk full.
	reserve   = 32 << 20
	leadPoll  = 50 * time.Millisecond
	trioCount = 3
)

// errHubRestart asks for a new hub: one that has met a full disk stores nothing until then.
var errHubRestart = errors.New("the disk has room again")

// A server is one run of a master's hub.
type server struct {
	cfg     Config
	secrets *clusterKeys
	own     func() (*tls.Certificate, error)
	hub     *bus.Hub
	disk    *files.Disk
	ready   func()
	// started is the hub once it runs, and leading is set while this master leads.
	started atomic.Pointer[bus.Hub]
	leading atomic.Pointer[parts]
}

// Run serves until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	secrets, unlock, err := open(cfg.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	secrets.ca.Lifetime = cfg.CertificateLifetime
	ready := sync.OnceFunc(func() {
		cfg.Log.Info("master ready", "addr", cfg.Addr, "leaf_addr", cfg.LeafAddr, "cluster", bus.ClusterID(secrets.ca.Root))
		if cfg.Ready != nil {
			cfg.Ready()
		}
	})
	for err = errHubRestart; errors.Is(err, errHubRestart); {
		err = (&server{cfg: cfg, secrets: secrets, own: secrets.ca.MasterCertificate(cfg.hosts()), ready: ready}).run(ctx)
	}
	return err
}

// open reads a master's keys, and keeps other processes out of its directory.
func open(dir string) (s *clusterKeys, unlock func(), err error) {
	if s, err = loadSecrets(dir); err != nil {
		return nil, nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil || !locked {
		return nil, nil, cmp.Or(err, fmt.Errorf("another mcp-master is using %s", dir))
	}
	return s, func() { lock.Close() }, nil
}

func (s *server) run(ctx context.Context) (err error) {
	cfg := s.cfg
	if cfg.Monitor != nil {
		stop, err := cfg.Monitor(s.collect, s.health)
		if err != nil {
			return err
		}
		defer stop()
	}
	hub := bus.HubConfig{
		Dir:           cfg.Dir,
		Addr:          cfg.Addr,
		LeafAddr:      cfg.LeafAddr,
		WebsocketAddr: cfg.WebsocketAddr,
		Keys:          s.secrets.Bus,
		Certificate:   s.own,
		CA:            s.secrets.ca.Root,
		OnNode:        s.recognise,
		Logins:        len(cfg.Issuers) > 0,
		Log:           cfg.Log,
	}
	if err := checkLayout(cfg); err != nil {
		return err
	}
	if err := s.room(); err != nil {
		return err
	}
	if !cfg.alone() {
		hub.Dir, hub.Member, hub.RouteAddr, hub.Peers = filepath.Join(cfg.Dir, trioDir), cfg.Member, cfg.ClusterAddr, cfg.Peers
	}
	if s.hub, err = bus.StartHub(hub); err != nil {
		return err
	}
	defer s.hub.Close()
	s.started.Store(s.hub)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tasks.Go(func() { s.watchDisk(running, stop) })
	s.disk = &files.Disk{
		Dirs:   map[string]string{files.Snapshots: cfg.SnapshotDir, files.Layers: filepath.Join(cfg.Dir, files.Layers)},
		Member: cfg.Member,
		Conn:   s.hub.Conn,
		Log:    cfg.Log,
	}
	s.disk.Sweep()
	if !cfg.alone() {
		tasks.Go(func() { s.disk.Follow(running) })
		tasks.Go(func() { members.Announce(running, s.hub.Conn, cfg.member()) })
		tasks.Go(func() { members.FollowAccounts(running, s.hub, cfg.Log) })
		s.ready()
	}
	for lastErr := ""; running.Err() == nil; {
		err = s.finishGrowing(running)
		if err == nil {
			err = s.leadWhileLeader(running)
		}
		if cfg.alone() && !errors.Is(err, kv.ErrReplaced) && running.Err() == nil {
			return err
		} else if err != nil && running.Err() == nil && err.Error() != lastErr {
			lastErr = err.Error()
			cfg.Log.Warn("not leading", "err", err)
		}
		bus.Sleep(running, 5*leadPoll)
	}
	if ctx.Err() == nil {
		return context.Cause(running)
	}
	return nil
}

// leadWhileLeader ties the coordinator to the leader of one stream, so that there is no second election.
func (s *server) leadWhileLeader(ctx context.Context) error {
	if s.cfg.alone() {
		return s.lead(ctx)
	}
	for !s.hub.Leads(kv.MetaStream) {
		if !bus.Sleep(ctx, leadPoll) {
			return nil
		}
	}
	term, end := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer end(nil)
	watching.Go(func() {
		for s.hub.Leads(kv.MetaStream) && bus.Sleep(term, leadPoll) {
		}
		end(kv.ErrReplaced)
	})
	return s.lead(term)
}

func (s *server) recognise(cert *x509.Certificate) {
	if p := s.leading.Load(); p != nil {
		p.nodes.Recognise(cert)
	}
}

func (s *server) usage() subjects.Usage {
	found, err := disk.Usage(s.cfg.Dir)
	if err != nil {
		return subjects.Usage{}
	}
	return subjects.Usage{DiskTotal: found.Total, DiskFree: found.Free}
}

func (s *server) room() error {
	if u := s.usage(); u.DiskTotal > 0 && u.DiskFree < reserve {
		return fmt.Errorf("the master's disk is full (%d MiB free in %s), so nothing can be changed; services keep running",
			u.DiskFree>>20, s.cfg.Dir)
	}
	return nil
}

// watchDisk reports a disk that runs low. The event reaches subscribers even if it cannot be stored.
func (s *server) watchDisk(ctx context.Context, restart context.CancelCauseFunc) {
	var low, full bool
	for bus.Sleep(ctx, time.Second) {
		u := s.usage()
		if full && u.DiskFree > 2*reserve {
			restart(errHubRestart)
		}
		// Until the hub is open nobody listens, and the events may still be being copied.
		report := u.DiskLow() && s.hub.Opened()
		if report && !low {
			e := state.Stamped(subjects.Event{Kind: subjects.EventDiskLow, Severity: subjects.SeverityError,
				Message: fmt.Sprintf("the disk of master %d has %d MiB free; under %d MiB it takes no change", s.cfg.member().Number,
					u.DiskFree>>20, reserve>>20)})
			data, _ := json.Marshal(e)
			s.cfg.Log.Error(e.Message, "event", e.Kind, "err", s.hub.Conn.Publish(subjects.EventSubject(e.Source, e.Kind), data))
		}
		low, full = report, full || u.DiskTotal > 0 && u.DiskFree < reserve || !s.hub.Stores()
	}
}
