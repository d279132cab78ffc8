package names

import (
	"errors"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/metacircular/mcp/agent/internal/disk"
)

// addressesFile has no .json, which in that folder is a hosts file's base.
func (b *Book) addressesFile(service string) string {
	return filepath.Join(b.cfg.Dir, service, "addresses")
}

// SetSubnet says that the call helper is on a service's network, so that names can have addresses there.
func (b *Book) SetSubnet(service string, subnet netip.Prefix) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if old, ok := b.callers[service]; !ok || old.Subnet == subnet {
		return nil
	}
	err := b.setAddresses(service, Addresses{Subnet: subnet}.assign(service, b.called))
	b.publishCallers()
	return errors.Join(err, b.writeHosts(service))
}

// noteCaller takes up a service that has a network of its own. The caller has locked mu.
func (b *Book) noteCaller(service string) {
	if _, ok := b.callers[service]; ok {
		return
	}
	var stored Addresses
	if err := disk.ReadJSON(b.addressesFile(service), &stored); err != nil {
		stored = Addresses{} // they are given out anew
	}
	b.callers[service] = stored
}

// loadCallers finds the services whose hosts files are for a network of their own.
func (b *Book) loadCallers() error {
	return b.eachHostsFile("*", func(service, _ string, h hosts) error {
		if !h.Gateway.IsLoopback() {
			b.noteCaller(service)
		}
		return nil
	})
}

// assignAddresses follows a change to the zone.
func (b *Book) assignAddresses() (err error) {
	b.called = nil
	for _, r := range b.zone.Records {
		if b.cfg.NeedsAddress(r) {
			b.called = append(b.called, r)
		}
	}
	for service, old := range b.callers {
		if next := old.assign(service, b.called); !next.equal(old) {
			err = errors.Join(err, b.setAddresses(service, next))
		}
	}
	return err
}

// setAddresses stores them first, or after a crash another name might get an address that a container remembers.
func (b *Book) setAddresses(service string, a Addresses) error {
	if err := disk.WriteJSON(b.addressesFile(service), a); err != nil {
		return err
	}
	b.callers[service] = a
	return nil
}

// writeHosts brings the hosts files of a service, or with "*" of all, up to date.
func (b *Book) writeHosts(service string) error { return b.eachHostsFile(service, b.write) }

func (b *Book) eachHostsFile(service string, do func(service, path string, h hosts) error) error {
	bases, err := filepath.Glob(filepath.Join(escape(b.cfg.Dir), service, "*.json"))
	for _, base := range bases {
		var h hosts
		if readErr := disk.ReadJSON(base, &h); readErr != nil {
			err = errors.Join(err, readErr)
			continue
		}
		err = errors.Join(err, do(filepath.Base(filepath.Dir(base)), strings.TrimSuffix(base, ".json"), h))
	}
	return err
}

var escape = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace
