package records

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/metacircular/mcp/master/internal/state"
)

// parse reads records such as "app A 192.0.2.1, app CNAME other".
func parse(text string) (records []state.DNSRecord) {
	for line := range strings.SplitSeq(text, ",") {
		if f := strings.Fields(line); len(f) > 0 {
			records = append(records, state.DNSRecord{Name: f[0], Type: f[1], Value: f[2]})
		}
	}
	return records
}

func TestOnlyItsOwnRecordsAreChanged(t *testing.T) {
	const old, edge = "app A 192.0.2.9", "app A 192.0.2.1"
	one := map[string][]netip.Addr{"app": {netip.MustParseAddr("192.0.2.1")}}
	for _, c := range []struct {
		name                string
		wanted              map[string][]netip.Addr
		made, present, want string
	}{
		{"a new name", one, "", "app MX mail, other A 192.0.2.9", "add " + edge},
		{"nothing to do", one, edge, edge, ""},
		{"a crash before the provider heard", one, edge, "", "add " + edge},
		{"the edge has a new address", one, old, old, "add " + edge + "; remove " + old},
		{"and the operator has added one", one, old, old + ", app AAAA 2001:db8::1", "add " + edge + "; remove " + old},
		{"the operator's address", one, "", old, ""},
		{"the operator's alias", one, "", "app CNAME other", ""},
		{"the operator has edited it", one, edge, old, "forget " + edge},
		{"undeployed", nil, edge, edge + ", " + old, "remove " + edge},
		{"undeployed, and the same by hand", nil, "", edge, ""},
		{"the edge's address is not known", map[string][]netip.Addr{"app": nil}, old, old, ""},
		{"a challenge that a crash left", nil, "_c TXT mine", "_c TXT mine, _c TXT theirs", "remove _c TXT mine"},
	} {
		got := survey{c.wanted, parse(c.made), parse(c.present)}.changes()
		var steps []string
		for i, records := range [][]state.DNSRecord{got.add, got.remove, got.forget} {
			for _, r := range records {
				steps = append(steps, []string{"add ", "remove ", "forget "}[i]+r.String())
			}
		}
		if got := strings.Join(steps, "; "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestANameIsInItsInnermostZone(t *testing.T) {
	cfg := Config{Zones: []string{"example.com", "home.example.com"}}
	for name, want := range map[string]string{
		"example.com": "example.com", "*.example.com": "example.com", "tv.home.example.com": "home.example.com", "myexample.com": "",
	} {
		if got := cfg.zoneOf(name); got != want {
			t.Errorf("%s is in %q, want %q", name, got, want)
		}
	}
}
