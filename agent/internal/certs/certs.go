// Package certs keeps a node's certificates, and renews each with a third of its
// life left. Keys are made here and never leave. A route's name always has one
// from the cluster's CA; it may also have one from ACME or from the
// operator, which is then served in its place. They stay for as long as some
// entry wants the name.
package certs

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// Config is what the certificates need of the node.
type Config struct {
	Dir, Node string
	// Conn leads to the master, when there is a link.
	Conn  *nats.Conn
	Fleet func() subjects.Fleet
	Emit  func(subjects.Event)
	// Changed is called when Describe would say something new.
	Changed func()
	Log     *slog.Logger
}

// A Store is the certificates of routes, each with its key in one file.
type Store struct {
	cfg        Config
	kick       chan struct{}
	identity   *slot
	challenges sync.Map // hostname to subjects.Challenge

	mu     sync.RWMutex
	owners map[string]claim
	names  map[string]*wanted
}

// A Use is whom a name is served to.
type Use int

// The uses.
const (
	Internal Use = iota
	// LAN is a public hostname that a service's own node serves to internal clients.
	LAN
	Public
)

type claim struct {
	names []string
	use   Use
}

type wanted struct {
	owners                  [Public + 1]int // by use
	cluster, acme, supplied *slot
}

func (w *wanted) isPublicName() bool { return w.owners[LAN]+w.owners[Public] > 0 }

// New returns the store of a node whose own certificate and key are in a file.
func New(cfg Config, identityFile string) *Store {
	return &Store{
		cfg:      cfg,
		kick:     make(chan struct{}, 1),
		identity: loadSlot(cfg.Node, sourceNode, identityFile),
		owners:   map[string]claim{},
		names:    map[string]*wanted{},
	}
}

// Identity returns the node's own certificate.
func (s *Store) Identity() *tls.Certificate { return s.identity.load().cert }

// Want sets the names that an owner needs. It loads those that are on disk, and
// deletes those that nobody needs any more.
func (s *Store) Want(owner string, names []string, use Use) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if s.names[name] == nil {
			// No hostname has a '_', so no two files can clash.
			load := func(source, suffix string) *slot {
				return loadSlot(name, source, filepath.Join(s.cfg.Dir, name+suffix))
			}
			s.names[name] = &wanted{
				cluster:  load(subjects.SourceCluster, ".pem"),
				acme:     load(subjects.SourceACME, "_acme.pem"),
				supplied: load(subjects.SourceSupplied, "_supplied.pem"),
			}
		}
		s.names[name].owners[use]++
	}
	for _, name := range s.owners[owner].names {
		w := s.names[name]
		w.owners[s.owners[owner].use]--
		if w.owners[Internal] == 0 && !w.isPublicName() {
			delete(s.names, name)
			if err := errors.Join(w.cluster.discard(true), w.acme.discard(true), w.supplied.discard(true)); err != nil {
				s.cfg.Log.Warn("could not delete a certificate", "err", err)
			}
		}
	}
	s.owners[owner] = claim{names, use}
	if len(names) == 0 {
		delete(s.owners, owner)
	}
}

// A need is a slot, and the origin that its certificate should have.
type need struct {
	*slot
	origin string
}

// needs returns what a name should have, best first.
func (s *Store) needs(name string) []need {
	fleet := s.cfg.Fleet()
	s.mu.RLock()
	defer s.mu.RUnlock()
	w := s.names[name]
	if w == nil {
		return nil
	}
	return w.needs(name, fleet)
}

func (w *wanted) needs(name string, fleet subjects.Fleet) []need {
	if w.owners[Public] == 0 && !fleet.NodeCerts { // the master would refuse any other
		if w.owners[Internal] == 0 {
			return nil
		}
		return []need{{w.cluster, ""}}
	}
	needs := make([]need, 0, 3)
	for _, key := range subjects.SuppliedFor(name) {
		if serial := fleet.Supplied[key]; serial != "" && len(needs) == 0 {
			needs = append(needs, need{w.supplied, serial})
		}
	}
	supplied := w.supplied.load()
	isSupplied := len(needs) > 0 && (supplied.cert == nil || supplied.valid())
	if fleet.ACME != "" && !isSupplied && (w.isPublicName() || fleet.AnswersDNSFor(name)) {
		needs = append(needs, need{w.acme, fleet.ACME})
	}
	return append(needs, need{w.cluster, ""})
}

// served returns the best slot whose certificate is valid, or else any that has one.
func served(needs []need) (found *slot) {
	for _, n := range needs {
		if state := n.load(); state.valid() {
			return n.slot
		} else if state.cert != nil && found == nil {
			found = n.slot
		}
	}
	return found
}

// Get returns the certificate to serve for a name, or nil.
func (s *Store) Get(name string) *tls.Certificate {
	if slot := served(s.needs(name)); slot != nil {
		return slot.load().cert
	}
	return nil
}

// Describe adds its certificate to a route's status, or the lack of one.
func (s *Store) Describe(status subjects.RouteStatus) subjects.RouteStatus {
	if !slices.Contains(status.CertificateNames(), status.Hostname) {
		return status
	}
	needs := s.needs(status.Hostname)
	if slot := served(needs); slot != nil {
		row := need{slot: slot}.row("")
		status.CertSerial, status.CertExpires, status.CertSource = row.Serial, row.Expires, slot.source
	} else if status.Problem == "" {
		status.Problem = "it has no certificate yet"
	}
	if len(needs) > 0 {
		status.CertProblem = needs[0].row("").Problem
	}
	return status
}

// Shortfalls says of each name that has only the cluster's certificate for now why that is.
func (s *Store) Shortfalls(names []string) (warnings []string) {
	for _, name := range names {
		needs := s.needs(name)
		if len(needs) > 1 && served(needs) == needs[len(needs)-1].slot {
			warnings = append(warnings, name+" has the cluster's certificate for now: "+needs[0].row("").Problem)
		}
	}
	return warnings
}

// List reports every certificate that the node has or should have.
func (s *Store) List() []subjects.Certificate {
	rows := []subjects.Certificate{need{slot: s.identity}.row(bus.KindNode)}
	for name, w := range s.all() {
		kind := "internal"
		if w.isPublicName() {
			kind = "public"
		}
		for _, n := range s.needs(name) {
			rows = append(rows, n.row(kind))
			if n.load().valid() {
				break
			}
		}
	}
	return rows
}

func (s *Store) all() map[string]wanted {
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := make(map[string]wanted, len(s.names))
	for name, w := range s.names {
		all[name] = *w
	}
	return all
}
