package names

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

// called reads names such as "db", or "db:app" for one whose from has app.
func called(names string) (records []subjects.Record) {
	for word := range strings.FieldsSeq(names) {
		name, from, _ := strings.Cut(word, ":")
		records = append(records, subjects.Record{Name: name, Service: name, TCPPorts: []int{5432}, From: strings.Fields(from)})
	}
	return records
}

func TestANameKeepsItsAddress(t *testing.T) {
	a := Addresses{Subnet: netip.MustParsePrefix("10.0.0.0/29")} // with room for five
	for _, step := range []struct {
		what, zone, want string
		lacking          int
	}{
		{"the first", "b c", "map[b:2 c:3]", 0},
		{"one more", "a b c", "map[a:4 b:2 c:3]", 0},
		{"a freed address is not the next", "a c d", "map[a:4 c:3 d:5]", 0},
		{"it comes last", "a c d e f", "map[a:4 c:3 d:5 e:6 f:2]", 0},
		{"no room", "a b c d e f", "map[a:4 c:3 d:5 e:6 f:2]", 1},
		{"none is missed for a name that refuses", "a b:other c d e f", "map[a:4 c:3 d:5 e:6 f:2]", 0},
		{"a name that lists the service comes first", "a b:app c d e f", "map[a:4 b:2 c:3 d:5 e:6]", 1},
	} {
		a = a.assign("app", called(step.zone))
		if got := strings.ReplaceAll(fmt.Sprint(a.Of), "10.0.0.", ""); got != step.want || a.Lacking != step.lacking {
			t.Errorf("%s: got %s with %d lacking, want %s with %d", step.what, got, a.Lacking, step.want, step.lacking)
		}
	}
}
