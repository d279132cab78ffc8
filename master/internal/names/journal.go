package names

import (
	"bytes"
	"encoding/json"
	"os"
)

// A journal keeps a history through a restart, after which every node that is behind would else need the whole zone.
// It is only a cache: it is not synced, and one that is missing or damaged costs those copies and nothing more.
//
// Each line is a version. The first has all the digests in place of its own changes.
type journal struct {
	path string
	// room is how many more names are appended before the file is written anew.
	room int
}

func (j *journal) load() (h history) {
	data, _ := os.ReadFile(j.path)
	for line := range bytes.Lines(data) {
		var v version
		if err := json.Unmarshal(line, &v); err != nil {
			return history{}
		}
		h.apply(v.Changed)
		h.add(v)
	}
	if idOf(h.digests) != h.current() {
		return history{}
	}
	return h
}

// save stores a history that has one more version.
func (j *journal) save(h *history) error {
	versions, mode := h.versions[len(h.versions)-1:], os.O_APPEND
	j.room -= len(versions[0].Changed)
	if j.room < 0 {
		versions, mode = append([]version{{h.versions[0].ID, h.digests}}, h.versions[1:]...), os.O_TRUNC
		j.room = len(h.digests) + leastHistory
	}
	err := j.write(versions, mode)
	if err != nil {
		j.room = 0
	}
	return err
}

func (j *journal) write(versions []version, mode int) error {
	file, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE|mode, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	var lines bytes.Buffer
	for _, v := range versions {
		_ = json.NewEncoder(&lines).Encode(v) // strings and numbers cannot fail
	}
	_, err = lines.WriteTo(file)
	return err
}
