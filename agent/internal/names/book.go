// Package names keeps a node's copy of the internal zone, and gives it to
// containers as their /etc/hosts. That needs no port 53, is the same on every
// engine, leaves their resolver alone, and works while master and agent are down.
package names

import (
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/metacircular/mcp/subjects"
)

// Config is what the book needs of the node.
type Config struct {
	Resolver
	Dir string
	// CAFile has the cluster's root, which is CA.
	CAFile string
	CA     *x509.Certificate
	// Containers says that the node can run some. Only they use the names of services.
	Containers bool
	// Changed is given the records whenever they are new, and told whether those of nodes may be.
	Changed func(records iter.Seq[subjects.Record], ofNodes bool)
}

// A Book is a node's copy of the zone.
type Book struct {
	cfg Config

	mu      sync.Mutex
	zone    zone
	pages   []subjects.NamesPage
	called  []subjects.Record
	callers map[string]Addresses
	version atomic.Value // the zone's, once all is written
	view    atomic.Pointer[View]
}

// Load reads the book. After an error it is empty, until the master fills it.
func Load(cfg Config) (*Book, error) {
	b := &Book{cfg: cfg, zone: zone{dir: cfg.Dir}, callers: map[string]Addresses{}}
	_ = b.loadCallers() // writing the hosts files reports the same
	b.publishZone()
	if err := b.zone.load(); errors.Is(err, fs.ErrNotExist) {
		return b, nil
	} else if err != nil || b.zone.NodesOnly && cfg.Containers {
		b.zone = zone{dir: cfg.Dir}
		return b, err
	}
	return b, b.apply(true)
}

// Version identifies the copy.
func (b *Book) Version() string {
	version, _ := b.version.Load().(string)
	return version
}

// Sync takes a page of a change, and with the last applies them all.
func (b *Book) Sync(_ context.Context, page subjects.NamesPage) (none subjects.Empty, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if page.Page == 1 {
		b.pages = nil
	}
	if page.Page != len(b.pages)+1 || page.From != "" && page.From != b.Version() {
		return none, subjects.Errorf(subjects.CodeStale, "that page does not follow from what the node has")
	}
	b.pages = append(b.pages, page)
	if page.Page < page.Pages {
		return none, nil
	}
	page.Records = nil
	for _, part := range b.pages {
		page.Records = append(page.Records, part.Records...)
	}
	b.pages, b.zone.NodesOnly = nil, !b.cfg.Containers
	if b.zone.NodesOnly {
		page.Records = slices.DeleteFunc(page.Records, func(r subjects.Record) bool { return r.Service != "" })
	}
	ofNodes := page.From == "" || slices.ContainsFunc(page.Records, func(r subjects.Record) bool {
		old, had := b.zone.Records[r.Name]
		return r.Service == "" && (len(r.Nodes) > 0 || had && old.Service == "")
	})
	b.zone.change(page)
	return none, errors.Join(b.apply(ofNodes), b.zone.save(page))
}

func (b *Book) apply(ofNodes bool) error {
	err := b.assignAddresses()
	b.publishZone()
	b.cfg.Changed(maps.Values(b.zone.Records), ofNodes)
	err = errors.Join(err, b.writeHosts("*"))
	if err != nil {
		b.version.Store("")
	} else {
		b.version.Store(b.zone.Version)
	}
	return err
}

// Forget deletes the files of a service that has no instance left.
func (b *Book) Forget(service string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.callers[service]; ok {
		delete(b.callers, service)
		b.publishCallers()
	}
	return os.RemoveAll(filepath.Join(b.cfg.Dir, service))
}
