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
	held               atomic.Pointer[held]

	getting  sync.Mutex // held while a certificate is got
	reported time.Time  // when a failure was last an event

	writing sync.Mutex
	dropped bool
}

// held is a slot's state. It is replaced and never changed.
type held struct {
	cert *tls.Certificate
	// origin is the ACME directory, or the serial of what was supplied.
	origin  string
	problem string
	// next is the earliest time for another attempt.
	next time.Time
}

func (h *held) valid() bool { return h.cert != nil && time.Now().Before(h.cert.Leaf.NotAfter) }

// loadSlot takes a file that is missing or damaged as one to be got anew.
func loadSlot(name, source, path string) *slot {
	s, h := &slot{name: name, source: source, path: path}, new(held)
	if text, err := os.ReadFile(path); err == nil {
		if cert, err := tls.X509KeyPair(text, text); err == nil {
			h.cert = &cert
		}
		if line, _, _ := strings.Cut(string(text), "\n"); strings.HasPrefix(line, originPrefix) {
			h.origin = strings.TrimPrefix(line, originPrefix)
		}
	}
	s.held.Store(h)
	return s
}

func (s *slot) load() *held { return s.held.Load() }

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
	s.held.Store(new(held))
	return errors.Join(os.RemoveAll(s.path), os.RemoveAll(s.path+requestSuffix))
}

func (n need) due() bool {
	h := n.load()
	return h.cert == nil || h.origin != n.origin || n.source != subjects.SourceSupplied && time.Now().After(subjects.RenewalTime(h.cert.Leaf))
}

func (n need) row(kind string) subjects.Certificate {
	h := n.load()
	row := subjects.Certificate{Name: n.name, Kind: kind, Source: n.source, Problem: h.problem}
	if n.source == sourceNode {
		row.Source = subjects.SourceCluster
	}
	if h.cert != nil {
		row = row.With(h.cert.Leaf, n.source != subjects.SourceSupplied)
	}
	if row.Problem == "" && h.cert == nil {
		row.Problem = "it is on its way"
	} else if row.Problem == "" && !h.valid() {
		row.Problem = "it has expired"
	}
	return row
}
