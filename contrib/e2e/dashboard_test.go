package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// dashboard starts mcp ui and returns its link, as a browser outside the lab must have it.
func dashboard(c *lab.Cluster, m *lab.Machine, flags ...string) (*lab.Process, string) {
	ui := m.StartCommand("ui", c.Command(append([]string{"ui"}, flags...)...))
	ui.Await("Open this in a browser")
	link := strings.Fields(ui.Log())[0]
	address, _, _ := strings.Cut(strings.TrimPrefix(link, "http://"), "/")
	return ui, strings.Replace(link, address, m.Expose(address), 1)
}

func TestDashboardFollowsTheFleet(t *testing.T) {
	t.Parallel()
	tab, l := lab.Chromium(t), lab.Local(t)
	c := l.Cluster(l.Machine("hub"), quickProbe, quickAlerts)
	ui, link := dashboard(c, l.Outside)
	tab.Do(chromedp.Navigate(link))
	tab.Await("main", "There are no nodes yet")
	tab.Survey("empty")
	tab.Eval("window.neverReloaded = true")

	public := c.Browser(c.Join(l.Machine("vps"), lab.NodeOptions{Role: subjects.RoleMaster, Edge: true}))
	c.Join(l.Machine("home"), lab.NodeOptions{NoAddress: true})
	pi := c.Join(l.Machine("pi"), lab.NodeOptions{})
	deploy := func(name, node, version string, keys ...string) {
		c.Deploy(service(name, fmt.Sprintf("node = %q", node), strings.Join(keys, "\n"), process(t, "web", version), publicRoute(name+".example.com"))).OK()
	}
	for name, node := range map[string]string{"blog": "vps", "git": "home", "photos": "home", "notes": "home", "sensors": "pi"} {
		deploy(name, node, "one")
	}
	tab.Await("[data-node=home] .good.chip", "git", "notes", "photos")
	tab.Await(".wires text", "tunnel", "direct")
	tab.Await("[data-node=pi]", "Load", "Memory", "Disk")
	tab.Await(".tiles", "5services running")
	tab.Await(".verdict", "Nothing is wrong")
	tab.Survey("map")

	const markup = `<img src=x onerror="window.ran=1">`
	tab.Press(`a[href="#/services/notes"]`)
	tab.Await("main", "revision 1", "notes.example.com", "days left", "starting one")
	deploy("notes", "home", "two", fmt.Sprintf("comment = %q", markup+" as a comment"))
	public.Must(notesURL + "/say?text=" + url.QueryEscape(markup+" as a line"))
	public.Refused(notesURL + "/file?path=/missing")
	tab.Await("main", "revision 2", markup+" as a comment", markup+" as a line", "2 in all, 1 failed", "half within")
	lab.Equal(t, "the images", tab.Eval(`document.querySelectorAll("main img").length`), 0)

	run := public.Must(notesURL + "/run")
	tab.Press("[data-action$=restart]")
	tab.Press("dialog .primary")
	tab.Await("[role=status]", "Restarted.")
	lab.Lacks(t, public.Must(notesURL+"/run"), run)
	tab.Press(`[data-action$="rollback?to=1"]`)
	tab.Press("dialog .primary")
	tab.Await("[role=status]", "Rolled back to revision 1.")
	lab.Equal(t, "the reply", public.Must(notesURL), "one")

	c.Must("maintenance", "on", "notes")
	public.Refused(notesURL)
	tab.Await("main", "mcp maintenance off notes", "1 for maintenance")
	c.Must("maintenance", "off", "notes")

	tab.Press(`nav a[href="#/"]`)
	pi.Kill()
	tab.Await("[data-node=pi].bad", "unhealthy", "sensors unreachable")
	tab.Await(".verdict", "1 thing is wrong", "pi is unhealthy", "see that it is on", "sensors unreachable")
	tab.Await(".timeline", "node.down")

	c.Master.Kill()
	tab.Await("#lost:not([hidden])", "The master is lost")
	tab.Survey("lost")
	c.Master.Start()
	pi.Start()
	tab.Await("#lost[hidden] + main [data-node=pi].good", "healthy")
	lab.Equal(t, "staying loaded", tab.Eval("window.neverReloaded && !window.ran"), true)
	tab.Do(chromedp.Reload())
	tab.Await("main", "sensors")
	ui.Stop()
	tab.Await("#lost", "mcp ui has stopped")
}

func TestDashboardKeepsOthersOut(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	viewer := filepath.Join(t.TempDir(), "viewer")
	f.Must("user", "add", "viewer", "--role", "viewer", "--dir", viewer)
	_, link := dashboard(f.Cluster, f.lab.Outside, "--config", filepath.Join(viewer, "mcp.toml"))
	base, token, _ := strings.Cut(link, "#token=")
	request := func(method, path, secret string, header ...string) string {
		req, err := http.NewRequest(method, base+path, nil)
		lab.Check(t, err)
		if req.Header.Set("Authorization", "Bearer "+secret); len(header) > 0 {
			req.Header.Set(header[0], header[1])
			req.Host = req.Header.Get("Host")
		}
		res, err := http.DefaultClient.Do(req)
		lab.Check(t, err)
		lab.Equal(t, "cookies and CORS", res.Header.Get("Set-Cookie")+res.Header.Get("Access-Control-Allow-Origin"), "")
		body, err := lab.Body(res, nil)
		if err != nil {
			return res.Status
		}
		lab.Contains(t, res.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
		return body
	}
	lab.Equal(t, "a guess", request("POST", "api/session", "guess"), "401 Unauthorized")
	key := request("POST", "api/session", token)
	lab.Equal(t, "the token again", request("POST", "api/session", token), "401 Unauthorized")
	lab.Equal(t, "the token as a key", request("GET", "api/watch", token), "401 Unauthorized")
	lab.Contains(t, request("GET", "api/services/notes", key), `"revision":1`)
	lab.Equal(t, "another name", request("GET", "api/services/notes", key, "Host", "rebound.example.com"), "403 Forbidden")
	lab.Equal(t, "another site", request("POST", "api/services/notes/restart", key, "Sec-Fetch-Site", "same-site"), "403 Forbidden")
	lab.Contains(t, request("POST", "api/services/notes/restart", key), `"code":"denied"`)
	lab.Contains(t, request("GET", "api/services/notes/logs", key), `"code":"denied"`)
}

func TestDashboardShowsTheOffsiteCopy(t *testing.T) {
	t.Parallel()
	tab, f := lab.Chromium(t), localFleet(t)
	f.AddRepository(lab.PathRepository(t).Init()).OK()
	f.Deploy(service("notes", offsite, process(t, "web", "one"), `volumes = ["data:data"]`)).OK()
	_, link := dashboard(f.Cluster, f.lab.Outside)
	tab.Do(chromedp.Navigate(link))
	tab.Press(`a[href="#/services/notes"]`)
	tab.Await("main", "Last off-site copy", "offsite", "no off-site copy")
	f.Must("snapshot", "notes")
	const times = `[...document.querySelectorAll("section")].find((s) => s.textContent.includes("Last off-site copy")).querySelectorAll("time").length`
	lab.Await(t, func() error { return lab.Same("the times of snapshot, copy and check", tab.Eval(times), 3) })
}

func TestDashboardShowsJobs(t *testing.T) {
	t.Parallel()
	tab, f := lab.Chromium(t), localFleet(t)
	f.Deploy(service("notes", script("migrate", "true", "once = true"), process(t, "web", "one"),
		script("digest", "echo no mail; exit 3", `schedule = "@every 2s"`))).OK()
	_, link := dashboard(f.Cluster, f.lab.Outside)
	tab.Do(chromedp.Navigate(link))
	tab.Press(`a[href="#/services/notes"]`)
	tab.Await("main", "Jobs", "migrate", "@every 2s", "exited with code 3")
}
