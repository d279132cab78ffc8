package plan

import (
	"testing"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

func TestRejectedImages(t *testing.T) {
	type past struct{ action, digest, failure string }
	for name, c := range map[string]struct {
		history []past
		want    string
	}{
		"never seen":               {[]past{{"deploy", "old", ""}}, ""},
		"it failed":                {[]past{{"deploy", "old", ""}, {"update", "new", "exit 1"}}, "revision 2 failed with it"},
		"it was rolled back":       {[]past{{"update", "new", ""}, {"rollback", "old", ""}}, "revision 1 had it, and was rolled back"},
		"the tag has moved back":   {[]past{{"deploy", "new", ""}, {"update", "old", ""}}, ""},
		"it has worked since":      {[]past{{"update", "new", "exit 1"}, {"deploy", "new", ""}, {"update", "old", ""}}, ""},
		"another image has failed": {[]past{{"deploy", "old", ""}, {"update", "bad", "exit 1"}}, ""},
	} {
		var history []state.Revision
		for i, p := range c.history {
			w := subjects.Workload{Revision: i + 1, Images: map[string]subjects.Image{"web": {ID: "id", Digest: "app@" + p.digest}}}
			history = append(history, state.Revision{Target: state.Target{Action: p.action, Workload: w}, Failure: p.failure})
		}
		if got := Rejected(history, "web", "new"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
