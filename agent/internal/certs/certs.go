// Package certs keeps the certificates of a node's routes. Keys are made here
// and never leave. A certificate stays for as long as some entry wants its name.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

const (
	// checkInterval spaces the search for certificates that are missing or ageing.
	checkInterval = time.Minute
	signTimeout   = 10 * time.Second
)

// A Signer turns a request for a hostname into a chain.
type Signer func(ctx context.Context, hostname, csr string) (chain string, err error)

// A Store is the certificates in a directory, each with its key in HOSTNAME.pem.
type Store struct {
	dir  string
	sign Signer
	log  *slog.Logger
	kick chan struct{}

	mu     sync.RWMutex
	owners map[string][]string // to the names that each wants
	names  map[string]*wanted
}

type wanted struct {
	owners   int
	cert     *tls.Certificate
	ordering sync.Mutex
}

// New returns the store in a directory.
func New(dir string, sign Signer, log *slog.Logger) *Store {
	return &Store{dir: dir, sign: sign, log: log, kick: make(chan struct{}, 1), owners: map[string][]string{}, names: map[string]*wanted{}}
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name+".pem") }

// Want sets the names that an owner needs. It loads those that are on disk, and
// deletes those that nobody needs any more.
func (s *Store) Want(owner string, names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if s.names[name] == nil {
			s.names[name] = new(wanted)
			if cert, err := tls.LoadX509KeyPair(s.path(name), s.path(name)); err == nil {
				s.names[name].cert = &cert
			}
		}
		s.names[name].owners++
	}
	for _, name := range s.owners[owner] {
		if s.names[name].owners--; s.names[name].owners == 0 {
			delete(s.names, name)
			if err := os.Remove(s.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				s.log.Warn("could not delete a certificate", "err", err)
			}
		}
	}
	if s.owners[owner] = names; len(names) == 0 {
		delete(s.owners, owner)
	}
}

// Get returns a name's certificate, or nil.
func (s *Store) Get(name string) *tls.Certificate {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if w := s.names[name]; w != nil {
		return w.cert
	}
	return nil
}

// Describe adds its certificate to a route's status, or the lack of one.
func (s *Store) Describe(status subjects.RouteStatus) subjects.RouteStatus {
	if !slices.Contains(status.CertificateNames(), status.Hostname) {
		return status
	}
	if cert := s.Get(status.Hostname); cert != nil {
		status.CertSerial, status.CertExpires = cert.Leaf.SerialNumber.Text(16), new(cert.Leaf.NotAfter.UTC())
	} else if status.Problem == "" {
		status.Problem = "it has no certificate yet"
	}
	return status
}

// Ensure gets certificates for those wanted names that have no valid one.
func (s *Store) Ensure(ctx context.Context, names []string) error {
	for _, name := range names {
		if err := s.order(ctx, name, 0); err != nil {
			return err
		}
	}
	return nil
}

// Check has Run look at the certificates now.
func (s *Store) Check() {
	select {
	case s.kick <- struct{}{}:
	default:
	}
}

// Run gets the certificates that are missing, and renews those with a third of
// their life left, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.kick:
		case <-time.After(checkInterval):
		}
		s.mu.RLock()
		names := slices.Collect(maps.Keys(s.names))
		s.mu.RUnlock()
		for _, name := range names {
			if err := s.order(ctx, name, 1.0/3); err != nil && ctx.Err() == nil {
				s.log.Warn("could not get a certificate; trying again", "err", err)
			}
		}
	}
}

// order replaces a certificate unless more than a share of its life is left.
func (s *Store) order(ctx context.Context, name string, share float64) error {
	s.mu.RLock()
	w := s.names[name]
	s.mu.RUnlock()
	if w == nil {
		return nil
	}
	w.ordering.Lock()
	defer w.ordering.Unlock()
	if cert := s.Get(name); cert != nil {
		if life := cert.Leaf.NotAfter.Sub(cert.Leaf.NotBefore); time.Until(cert.Leaf.NotAfter).Seconds() > share*life.Seconds() {
			return nil
		}
	}

	key, csr, err := bus.NewCSR()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	chain, err := s.sign(ctx, name, csr)
	if err != nil {
		return fmt.Errorf("get a certificate for %s: %v", name, err)
	}
	cert, err := tls.X509KeyPair([]byte(chain), key)
	if err != nil {
		return err
	}
	err = disk.Write(s.path(name), append([]byte(chain), key...))

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names[name] == nil { // it was dropped meanwhile
		return os.RemoveAll(s.path(name))
	} else if err == nil {
		s.names[name].cert = &cert
	}
	return err
}
