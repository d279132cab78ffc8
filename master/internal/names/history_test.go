package names

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

type records = map[string]subjects.Record

// changeSome moves, adds or removes a few of 30 names.
func changeSome(dice *rand.Rand, old records) records {
	zone := records{"master": {Name: "master"}}
	maps.Copy(zone, old)
	for range 1 + dice.IntN(8) {
		name := fmt.Sprint("s", dice.IntN(30))
		zone[name] = subjects.Record{Name: name, Nodes: []string{fmt.Sprint("n", dice.IntN(3))}}
		if dice.IntN(4) == 0 {
			delete(zone, name)
		}
	}
	return zone
}

func TestTheChangesSinceAnyVersionLeadToTheZoneAcrossRestarts(t *testing.T) {
	dice, file := rand.New(rand.NewPCG(1, 2)), journal{path: filepath.Join(t.TempDir(), "journal")}
	var h history
	var zone, noted records
	var ids []string
	copies := map[string]records{}
	for range 1500 {
		if dice.IntN(400) == 0 {
			file, noted = journal{path: file.path}, nil
			h = file.load()
		}
		zone = changeSome(dice, zone)
		if h.note(noted, zone) {
			if err := file.save(&h); err != nil {
				t.Fatal(err)
			}
		}
		noted, ids, copies[h.current()] = zone, append(ids, h.current()), zone

		age := dice.IntN(min(len(ids), 500))
		has := ids[len(ids)-1-age]
		copied := records{}
		if h.find(has) >= 0 {
			maps.Copy(copied, copies[has])
		} else if age < 100 {
			t.Fatalf("a version that is %d changes old is forgotten", age)
		}
		for _, name := range h.changedSince(has) {
			delete(copied, name)
			if r, ok := zone[name]; ok {
				copied[name] = r
			}
		}
		if !maps.EqualFunc(copied, zone, same) {
			t.Fatalf("a copy that was %d changes old became %v, not %v", age, copied, zone)
		}
	}
	if h.find(ids[0]) >= 0 {
		t.Error("the history grows without end")
	}
}

func TestADamagedJournalIsDropped(t *testing.T) {
	for text, want := range map[string]string{
		`{"id":"0000000000000003","changed":{"a":1,"b":2}}`:          "0000000000000003",
		`{"id":"0000000000000003","changed":{"a":1,"b":3}}`:          "",
		`{"id":"0000000000000001","changed":{"a":1}}` + "\n{\"id\":": "",
		"": "",
	} {
		file := journal{path: filepath.Join(t.TempDir(), "journal")}
		if err := os.WriteFile(file.path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if h := file.load(); h.current() != want {
			t.Errorf("%s gave the version %q", text, h.current())
		}
	}
}
