package names

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects/spec"
)

// CAPath is where a container has the cluster's root.
const CAPath = "/etc/mcp/ca.pem"

// hosts is what a hosts file has beside the zone.
type hosts struct {
	Base    string     `json:"base"`
	Gateway netip.Addr `json:"gateway"`
}

// CAFile returns where the node has the cluster's root.
func (b *Book) CAFile() string { return b.cfg.CAFile }

// Binds returns the mounts that give a component the zone and the cluster's root, but for those that its own volumes cover.
// With inherit, its hosts file starts as the node's own, as the engine's would.
func (b *Book) Binds(
	service string, c spec.Component, network runtime.Network, inherit bool,
) (binds []string, ownHosts bool, err error) {
	free := func(target string) bool {
		return !slices.ContainsFunc(c.Mounts(), func(m spec.Mount) bool { return strings.HasPrefix(target+"/", m.Target+"/") })
	}
	// Go reads every file in this directory, and OpenSSL one that is named for its subject.
	for _, target := range []string{CAPath, "/etc/ssl/certs/" + subjectHash(b.cfg.CA) + ".0"} {
		if free(target) {
			binds = append(binds, b.cfg.CAFile+":"+target+":ro,z")
		}
	}
	if !free("/etc/hosts") {
		return binds, false, nil
	}
	h := hosts{baseOf(c, network, inherit), network.Gateway}
	path := filepath.Join(b.cfg.Dir, service, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, h))))
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, err := os.Stat(path + ".json"); err != nil {
		if err := disk.WriteJSON(path+".json", h); err != nil {
			return nil, false, err
		}
	}
	if _, known := b.callers[service]; !known && !h.Gateway.IsLoopback() {
		b.noteCaller(service)
		b.publishCallers()
	}
	return append(binds, path+":/etc/hosts:ro,z"), true, b.write(service, path, h)
}

func baseOf(c spec.Component, network runtime.Network, inherit bool) string {
	var text strings.Builder
	gateway := network.Gateway
	for _, extra := range c.ExtraHosts {
		name, ip := spec.SplitExtraHost(extra)
		fmt.Fprintln(&text, strings.Replace(ip, "host-gateway", gateway.String(), 1), name)
	}
	text.WriteString("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n")
	var taken []string
	for _, ip := range slices.SortedFunc(maps.Keys(network.Names), netip.Addr.Compare) {
		fmt.Fprintln(&text, ip, strings.Join(network.Names[ip], " "))
		taken = append(taken, network.Names[ip]...)
	}
	if inherit {
		own, _ := os.ReadFile("/etc/hosts") // a node need not have one
		fmt.Fprintf(&text, "%s\n%s host.containers.internal\n", withoutNames(string(own), taken), gateway)
	}
	return text.String()
}

// withoutNames drops the lines of a hosts file that have one of some names. A node may be called what a component is.
func withoutNames(file string, names []string) string {
	var kept strings.Builder
	for line := range strings.Lines(file) {
		if !slices.ContainsFunc(strings.Fields(line), func(field string) bool { return slices.Contains(names, field) }) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// write changes a hosts file in place, since containers have the file itself mounted. It
// never gets shorter, so that one write changes it all. Load mends it after a power cut.
func (b *Book) write(service, path string, h hosts) error {
	text := bytes.NewBufferString(h.Base + "# The services and nodes of mcp.\n")
	for _, name := range slices.Sorted(maps.Keys(b.zone.Records)) {
		if own := b.callers[service]; own.Of[name].IsValid() && own.Subnet.Contains(h.Gateway) {
			fmt.Fprintln(text, own.Of[name], name)
			continue
		}
		for _, ip := range b.cfg.IPs(b.zone.Records[name], h.Gateway) {
			fmt.Fprintln(text, ip, name)
		}
	}
	old, _ := os.ReadFile(path)
	text.WriteString(strings.Repeat("\n", max(len(old)-text.Len(), 0)))
	if bytes.Equal(old, text.Bytes()) {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(text.Bytes())
	return errors.Join(err, file.Chmod(0o644), file.Close())
}

// subjectHash is OpenSSL's: the SHA-1 of the subject's parts, each in lower case as UTF-8.
func subjectHash(cert *x509.Certificate) string {
	type part struct {
		Type  asn1.ObjectIdentifier
		Value string `asn1:"utf8"`
	}
	var der []byte
	for _, name := range cert.Subject.Names {
		set, _ := asn1.MarshalWithParams([]part{{name.Type, strings.ToLower(fmt.Sprint(name.Value))}}, "set")
		der = append(der, set...)
	}
	sum := sha1.Sum(der)
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(sum[:]))
}
