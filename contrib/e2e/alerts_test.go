package e2e

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

const quickAlerts = "MCP_MASTER_ALERTS_DELAY=1s"

func (f *fleet) awaitAlerts(t *testing.T, want ...string) {
	t.Helper()
	lab.Await(t, func() error {
		var got []string
		for _, a := range lab.JSON[[]subjects.Alert](f.Cluster, "alerts") {
			got = append(got, a.Name+" "+a.Subject)
		}
		return lab.Same("the alerts", got, want)
	})
}

func (f *fleet) configure(t *testing.T, text string) {
	old, err := os.ReadFile(f.Master.Config)
	lab.Check(t, cmp.Or(err, os.WriteFile(f.Master.Config, append(old, text...), 0o600)))
	f.Master.Restart()
}

func TestADeadNodeIsOneAlert(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t, quickProbe, "MCP_MASTER_ALERTS_DELAY=8s")
	posts, refusing := &capture{t: t}, new(atomic.Bool)
	hooks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if refusing.Load() {
			fmt.Fprintln(posts, "refused", r.URL.Path)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(posts, "%s [%s] [%s] %s\n", r.URL.Path, r.Header.Get("Title"), r.Header.Get("Authorization"), body)
	}))
	t.Cleanup(hooks.Close)
	f.Deploy(notes(t, "one")).OK()
	f.Deploy(service("wiki", process(t, "web", "one"), internalRoute)).OK()
	f.Run("alerts", "test").Fails(1, "no [[alerts.webhooks]]")
	f.configure(t, fmt.Sprintf(`
[[alerts.webhooks]]
url = "%[1]s/json"
headers = { Authorization = "Bearer hush" }
[[alerts.webhooks]]
url = "%[1]s/ntfy"
format = "ntfy"
[[alerts.webhooks]]
url = "%[1]s/slack"
format = "slack"
`, hooks.URL))
	f.Must("alerts", "test")
	lab.Equal(t, "the tests", strings.Count(posts.String(), "this is a test by admin"), 3)

	f.edge.Kill() // a blip
	f.AwaitNode("svc", subjects.NodeUnhealthy)
	f.edge.Start()
	refusing.Store(true)
	f.worker.Kill()
	f.awaitAlerts(t, "node-down rift")
	posts.await("refused /json", "refused /ntfy", "refused /slack")
	f.Master.Restart()
	refusing.Store(false)
	const message = "node rift is down; it has notes, wiki"
	posts.await("/ntfy [FIRING: node-down] [] "+message, `"text":"FIRING: node-down\n`+message, `/json [] [Bearer hush] {"seq":`, `"message":"`+message)
	f.awaitAlerts(t, "node-down rift")

	f.worker.Start()
	f.awaitAlerts(t)
	lab.Await(t, func() error {
		return lab.Same("the ends", strings.Count(posts.String(), "node-down on rift is over"), 3)
	})
	lab.Equal(t, "the posts", strings.Count(posts.String(), message), 3)
	lab.Equal(t, "the events", len(f.events(t, "--kind", "alert")), 2)
}

func TestAlertsAboutServices(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t, quickAlerts)
	script := func(name, text string) string {
		return service(name, "[[components]]\nname = \"web\"", fmt.Sprintf("exec = [\"sh\", \"-c\", %q]", strings.ReplaceAll(text, "FAULT", filepath.Join(f.worker.Machine.Dir, "fault"))))
	}
	f.Deploy(script("loop", "while [ ! -e FAULT ]; do sleep 0.1; done; exit 1")).OK()
	f.Deploy(script("mute", "[ ! -e FAULT ] || export DELAY=1h; HOST=127.0.0.1 exec "+lab.Bin(t, "testapp")) + "\n" + publicRoute("notes.example.com")).OK()
	f.Deploy(service("rested", process(t, "web", "one"), internalRoute)).OK()
	f.Must("stop", "rested")
	f.Deploy(service("unsaved", `snapshot = { method = "exec: false", interval = "1s" }`, process(t, "web", "one"), `volumes = ["data:data"]`, internalRoute)).OK()
	fault := f.worker.Machine.Write("fault", "")
	f.public.Must(notesURL + "/exit?code=1")
	f.awaitAlerts(t, "crash-loop loop", "service-unavailable mute", "snapshot-overdue unsaved")
	lab.Check(t, os.Remove(fault))
	f.Must("restart", "mute")
	f.Must("undeploy", "loop")
	f.Must("undeploy", "unsaved")
	f.awaitAlerts(t)
}
