package certs

import (
	"crypto/tls"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/subjects"
)

const (
	sourceNode = "node"
	// originPrefix starts a file's first line, where PEM allows any text.
	originPrefix = "origin: "
	// requestSuffix names the key and request of an order that is under way.
	requestSuffix = ".request"
)

// A slot is one name's certificate from one source.
type slot struct {
	name, source, path string
	state              atomic.Pointer[slotState]

	getting  sync.Mutex // locked while a certificate is got
	reported time.Time  // when a failure was last an event

	writing sync.Mutex
	dropped bool
}

// A slotState is replaced and never changed.
type slotState struct {
	cert *tls.Certificate
	// origin is the ACME directory, or the serial of what was supplied.
	origin  string
	problem string
	// next is the earliest time for another attempt.
	next time.Time
	// advice is the ACME server's about cert.
	advice subjects.Advice
}

// renewal returns when the certificate is to be replaced: when its CA says, but with a sixth of its life left at the latest.
func (state *slotState) renewal() time.Time {
	leaf := state.cert.Leaf
	if state.advice.Renew.IsZero() {
		return subjects.RenewalTime(leaf)
	}
	if latest := leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore) / 6); state.advice.Renew.After(latest) {
		return latest.UTC()
	}
	return state.advice.Renew
}

func (state *slotState) valid() bool {
	return state.cert != nil && time.Now().Before(state.cert.Leaf.NotAfter)
}

// loadSlot takes a file that is missing or damaged as one to be got anew.
func loadSlot(name, source, path string) *slot {
	s, state := &slot{name: name, source: source, path: path}, new(slotState)
	if text, err := os.ReadFile(path); err == nil {
		if cert, err := tls.X509KeyPair(text, text); err == nil {
			state.cert = &cert
		}
		if line, _, _ := strings.Cut(string(text), "\n"); strings.HasPrefix(line, originPrefix) {
			state.origin = strings.TrimPrefix(line, originPrefix)
		}
	}
	s.state.Store(state)
	return s
}

func (s *slot) load() *slotState { return s.state.Load() }

// write changes nothing of a slot whose name was dropped meanwhile.
func (s *slot) write(suffix string, data []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.dropped {
		return nil
	}
	return disk.Write(s.path+suffix, data)
}

func (s *slot) discard(forGood bool) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.dropped = s.dropped || forGood
	s.state.Store(new(slotState))
	return errors.Join(os.RemoveAll(s.path), os.RemoveAll(s.path+requestSuffix))
}

func (n need) due() bool {
	state := n.load()
	return state.cert == nil || state.origin != n.origin ||
		n.source != subjects.SourceSupplied && time.Now().After(state.renewal())
}

func (n need) row(kind string) subjects.Certificate {
	state := n.load()
	row := subjects.Certificate{Name: n.name, Kind: kind, Source: n.source, Problem: state.problem}
	row.Pending = state.problem == errPending.Error()
	if n.source == sourceNode {
		row.Source = subjects.SourceCluster
	}
	if state.cert != nil {
		row = row.With(state.cert.Leaf, n.source != subjects.SourceSupplied)
	}
	if row.Renews != nil {
		row.Renews = new(state.renewal())
	}
	if row.Problem == "" && state.cert == nil {
		row.Problem, row.Pending = "it is on its way", true
	} else if row.Problem == "" && !state.valid() {
		row.Problem = "it has expired"
	}
	return row
}
