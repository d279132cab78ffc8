package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

const dashboardURL = "https://mcp.example.com/"

// serveDashboard adds [dashboard] to the master's file, with some keys beside the hostname.
func (f *fleet) serveDashboard(t *testing.T, keys string) {
	text, err := os.ReadFile(f.Master.Config)
	lab.Check(t, err)
	lab.Check(t, os.WriteFile(f.Master.Config, fmt.Appendf(text, "\n[dashboard]\nhostname = 'MCP.example.com'\n%s\n", keys), 0o600))
	f.Master.Restart()
	lab.Await(t, func() error {
		_, err := f.public.Fetch(dashboardURL)
		return err
	})
}

// callDashboard returns the body of a reply, or else its status.
func (f *fleet) callDashboard(t *testing.T, method, path, secret string, header ...string) string {
	req, err := http.NewRequest(method, dashboardURL+path, nil)
	lab.Check(t, err)
	req.Header.Set("Authorization", "Bearer "+secret)
	if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	res, err := f.public.Do(req)
	lab.Check(t, err)
	body, err := lab.Body(res, nil)
	if err != nil {
		return res.Status
	}
	return body
}

func TestDashboardOnTheMaster(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	f.Run("ui", "--link").Fails(1, "serves no dashboard", "[dashboard]")
	f.public.Refused(dashboardURL)
	f.serveDashboard(t, "")
	f.Run("route", "remove", "mcp.example.com").Fails(1, "is the dashboard's")
	f.Deploy(service("squatter", process(t, "web", "one"), publicRoute("mcp.example.com"))).Fails(1, "mcp.example.com")

	phone := lab.ChromiumVia(t, f.edge)
	phone.Look(390, "light")
	phone.Do(chromedp.Navigate(dashboardURL))
	phone.Await("main", "Not signed in", "mcp ui --link")
	link := f.Must("ui", "--link")
	phone.Do(chromedp.Navigate(link))
	phone.Await("footer", "Signed in as admin")
	phone.Click(`a[href="#/services/notes"]`)
	phone.Await(".log", "starting one")
	phone.Click("[data-action$=stop]")
	phone.Click("dialog .primary")
	phone.Await("[role=status]", "Stopped.")
	lab.Contains(t, f.Must("events", "--kind", subjects.EventServiceStopped, "--json"), `"actor":"admin"`)

	f.Master.Kill()
	phone.Await("#lost:not([hidden])", "out of date")
	f.Master.Start()
	phone.Await("#lost[hidden] + main", "stopped") // and still signed in

	_, used, _ := strings.Cut(link, "#token=")
	lab.Equal(t, "the link again", f.callDashboard(t, "POST", "api/session", used), "401 Unauthorized")
	lab.Equal(t, "no key", f.callDashboard(t, "GET", "api/services/notes", ""), "401 Unauthorized")
	key := fmt.Sprint(phone.Eval(`localStorage.getItem("key")`))
	lab.Equal(t, "another site", f.callDashboard(t, "POST", "api/services/notes/start", key, "Sec-Fetch-Site", "cross-site"), "403 Forbidden")
	lab.Equal(t, "a sibling site", f.callDashboard(t, "POST", "api/services/notes/start", key, "Origin", notesURL), "403 Forbidden")

	viewer := filepath.Join(t.TempDir(), "viewer")
	f.Must("user", "add", "viewer", "--role", "viewer", "--dir", viewer)
	_, token, _ := strings.Cut(f.Must("ui", "--link", "--config", viewer), "#token=")
	viewersKey := f.callDashboard(t, "POST", "api/session", token)
	lab.Contains(t, f.callDashboard(t, "GET", "api/services/notes", viewersKey), `"revision":1`)
	lab.Contains(t, f.callDashboard(t, "POST", "api/services/notes/start", viewersKey), `"code":"denied"`)
	lab.Contains(t, f.callDashboard(t, "GET", "api/services/notes/logs", viewersKey), `"code":"denied"`) // though an admin's is open
	f.Must("user", "remove", "viewer")
	lab.Equal(t, "a removed user", f.callDashboard(t, "GET", "api/services/notes", viewersKey), "401 Unauthorized")
	f.AwaitPS("notes/web rift stopped")

	phone.Click("#sign-out")
	phone.Await("main", "Not signed in")
	lab.Equal(t, "a key that has signed out", f.callDashboard(t, "GET", "api/services/notes", key), "401 Unauthorized")
	phone.Do(chromedp.Navigate(f.Must("ui", "--link")))
	phone.Await("main", "wrong")
	f.Must("ui", "--sign-out")
	phone.Await("main", "Not signed in")

	lab.Edit(t, f.Master.Config, "hostname = 'MCP.example.com'", "")
	f.Master.Restart()
	lab.Await(t, func() error { return lab.Has(f.Must("events", "--kind", subjects.EventEdgeRemoved), "mcp.example.com") })
	f.public.Refused(dashboardURL)
}

func TestDashboardSignsInAtAProvider(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	f.Deploy(service("wiki", process(t, "web", "one"))).OK()
	server, caFile := startProvider(t, f.lab)
	f.addProvider(t, server, caFile)
	f.feed(t, server.ClientSecret, "secret", "set", "id-secret").OK()
	f.serveDashboard(t, "oidc = 'id'\n[[dashboard.roles]]\nclaims = { groups = 'sales' }\nrole = 'deployer'\nservices = ['notes']")
	f.Run("secret", "remove", "id-secret").Fails(1, "dashboard")

	phone := lab.ChromiumVia(t, f.edge)
	phone.Do(chromedp.Navigate(dashboardURL))
	phone.Await("main", "Not signed in")
	phone.Survey("sign-in")
	phone.Do(chromedp.Navigate(dashboardURL + ".mcp/sign-in"))
	phone.Await("body", "jane.doe@example.com has none of the master's [[dashboard.roles]]")
	lab.Equal(t, "a callback that began elsewhere", f.callDashboard(t, "GET", ".mcp/callback?code=x&state=y", ""), "403 Forbidden")

	lab.Edit(t, f.Master.Config, "sales", "design")
	f.Master.Restart()
	lab.Await(t, func() error {
		_, err := f.public.Fetch(dashboardURL)
		return err
	})
	phone.Do(chromedp.Navigate(dashboardURL + ".mcp/sign-in"))
	phone.Await("footer", "Signed in as jane-doe-example-com-", "(deployer)")
	visit(phone, "services/notes")
	phone.Click("[data-action$=restart]")
	phone.Click("dialog .primary")
	phone.Await("[role=status]", "Restarted.")
	key := fmt.Sprint(phone.Eval(`localStorage.getItem("key")`))
	lab.Contains(t, f.callDashboard(t, "POST", "api/services/wiki/stop", key), `"code":"denied"`)
}
