package names

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/metacircular/mcp/subjects"
)

// leastHistory is how many changed names are remembered beyond twice the zone's.
const leastHistory = 1000

// A history knows which names have changed since each recent version of the zone.
// It has only a digest of each record, since all that is sent is of the last version.
type history struct {
	digests map[string]uint64
	// versions has the oldest first, and size counts the names in them.
	versions []version
	size     int
}

// A version has the digests of the records that it has changed. That of one which is gone is 0.
type version struct {
	ID      string            `json:"id"`
	Changed map[string]uint64 `json:"changed"`
}

func digestOf(r subjects.Record) uint64 {
	sum := sha256.Sum256(fmt.Appendln(nil, r.Name, r.Service, r.Nodes, r.IPs, r.Ports, r.TCPPorts, r.UDPPorts, r.From, r.Standby, r.NameOnly))
	return binary.BigEndian.Uint64(sum[:])
}

// idOf depends on nothing but the records, so every master gives the same zone the same id.
func idOf(digests map[string]uint64) string {
	var sum uint64
	for _, digest := range digests {
		sum += digest
	}
	return fmt.Sprintf("%016x", sum)
}

// current is "" until there is a version.
func (h *history) current() string {
	if len(h.versions) == 0 {
		return ""
	}
	return h.versions[len(h.versions)-1].ID
}

// note makes records the current version, and reports whether that is new. Before are those of the last call, if any.
func (h *history) note(before, records map[string]subjects.Record) bool {
	changed := map[string]uint64{}
	for name, r := range records {
		if old, ok := before[name]; ok && same(old, r) {
			continue
		}
		if digest := digestOf(r); digest != h.digests[name] {
			changed[name] = digest
		}
	}
	for name := range h.digests {
		if _, stays := records[name]; !stays {
			changed[name] = 0
		}
	}
	if len(changed) == 0 {
		return false
	}
	h.apply(changed)
	h.add(version{idOf(h.digests), changed})
	return true
}

func (h *history) apply(changed map[string]uint64) {
	if h.digests == nil {
		h.digests = map[string]uint64{}
	}
	for name, digest := range changed {
		h.digests[name] = digest
		if digest == 0 {
			delete(h.digests, name)
		}
	}
}

func (h *history) add(v version) {
	h.versions, h.size = append(h.versions, v), h.size+len(v.Changed)
	for len(h.versions) > 1 && h.size > 2*len(h.digests)+leastHistory {
		h.size -= len(h.versions[0].Changed)
		h.versions[0], h.versions = version{}, h.versions[1:]
	}
}

// find returns the place of a version, or -1 if it is not remembered.
func (h *history) find(id string) int {
	for i, v := range slices.Backward(h.versions) {
		if v.ID == id {
			return i
		}
	}
	return -1
}

// changedSince returns the names that may differ from a version's. For one that is not remembered, those are all.
func (h *history) changedSince(id string) []string {
	at := h.find(id)
	if at < 0 {
		return slices.Collect(maps.Keys(h.digests))
	}
	changed := map[string]uint64{}
	for _, v := range h.versions[at+1:] {
		maps.Copy(changed, v.Changed)
	}
	return slices.Collect(maps.Keys(changed))
}
