package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// openDashboard returns a tab that is signed in, and the address that others can then be opened at.
func openDashboard(t *testing.T, f *fleet) (tab *lab.Tab, ui *lab.Process, base string) {
	tab = lab.Chromium(t)
	ui, link := dashboard(f.Cluster, f.lab.Outside)
	tab.Do(chromedp.Navigate(link))
	tab.Await("main", "wrong")
	base, _, _ = strings.Cut(link, "#")
	return tab, ui, base
}

func visit(tab *lab.Tab, page string) { tab.Eval(fmt.Sprintf("location.hash = %q", "#/"+page)) }

func TestDashboardInManyTabs(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	f.Deploy(service("notes", container("web", f.lab.Push("app:v1", "one")), publicRoute("notes.example.com"))).OK()
	first, ui, base := openDashboard(t, f)
	visit(first, "events")
	var tabs []*lab.Tab
	for range 8 { // more than a browser has connections
		tab := first.NewTab()
		tab.Do(chromedp.Navigate(base + "#/services/notes"))
		tab.Await(".log", "starting one")
		tabs = append(tabs, tab)
	}
	const streams = `navigator.locks.query().then((locks) => locks.held.length === 1 && locks.pending.length === %d)`
	first.AwaitTrue(fmt.Sprintf(streams, len(tabs)))
	awaitEverywhere := func(selector string, parts ...string) {
		for _, tab := range tabs {
			tab.BringToFront()
			tab.Await(selector, parts...)
		}
	}
	f.public.Must(notesURL + "/say?text=hello")
	awaitEverywhere(".log", "hello")

	first.Do(chromedp.Navigate("about:blank")) // it had the stream
	f.Must("stop", "notes")
	awaitEverywhere("h1 + .state", "stopped")

	ui.Signal(syscall.SIGSTOP) // the connections stay open, and nothing comes
	awaitEverywhere("#lost:not([hidden])", "out of date")
	lab.Equal(t, "the buttons of a page that is lost", tabs[0].Eval(`document.querySelectorAll("[data-action]").length`), 0)
	ui.Signal(syscall.SIGCONT)
	f.Must("start", "notes")
	awaitEverywhere("#lost[hidden] + main h1 + .state", "running")
}

func TestDashboardTellsTheStateOfEachPart(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman, quickProbe)
	machine := f.lab.Machine("pi")
	pi := f.Join(machine, lab.NodeOptions{Engine: machine.Engine(lab.Podman)})
	image := f.lab.Push("app:v1", "one")
	f.Deploy(service("notes", "replicas = 2", container("web", image), publicRoute("notes.example.com"))).OK()
	f.Deploy(service("wiki", `node = "rift"`, container("web", image), container("indexer", image))).OK()
	f.Must("stop", "wiki/indexer")
	tab, _, _ := openDashboard(t, f)
	tab.Await("[data-node=rift] .chip", "wiki partly stopped")
	tab.Await(".verdict", "Nothing is wrong")

	visit(tab, "services/notes")
	ctx, giveUp := context.WithCancel(t.Context())
	gaveUp := make(chan error)
	go func() {
		hung, _ := http.NewRequestWithContext(ctx, http.MethodGet, notesURL+"/post?sleep=1h", nil)
		_, err := lab.Body(f.public.Do(hung))
		gaveUp <- err
	}()
	tab.Await("main", "1 waiting for a reply")
	giveUp()
	lab.Equal(t, "the request having been given up", errors.Is(<-gaveUp, context.Canceled), true)
	tab.Await("main", "1 timed out or given up")
	tab.AwaitTrue(`document.querySelector(".chart .bad").getBBox().height > 0`)

	pi.Kill()
	tab.Await("h1 + .state", "degraded")
	tab.Await(".gap-note", "what came in at pi is not known")
	lab.Equal(t, "the line at zero", tab.Eval(`document.querySelector(".chart .zero").getBBox().width`), 0)
	visit(tab, "")
	tab.Await("[data-node=pi] .bad.chip", "notes unreachable")
	lab.Equal(t, "the healthy replica", tab.Text("[data-node=rift] .good.chip"), "notes")

	for filter, want := range map[string]string{"unreachable": "notes unreachable", "partly": "wiki partly stopped", "notes.example.com rift": "notes"} {
		tab.Type("#filter", filter)
		lab.Await(t, func() error { return lab.Same("the chips for "+filter, tab.Text(".map .chip"), want) })
	}
	visit(tab, "services")
	tab.Look(390, "light")
	tab.Await("tbody", "degraded", "partly stopped")
	lab.Equal(t, "every state being in view on a phone",
		tab.Eval(`[...document.querySelectorAll("td .state")].map((e) => e.getBoundingClientRect()).every((box) => box.width > 0 && box.right <= 390)`), true)
}

func TestDashboardActions(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	for _, version := range []string{"one", "two"} {
		f.Deploy(service("notes", container("web", f.lab.Push("app:"+version, version)), publicRoute("notes.example.com"))).OK()
	}
	tab, _, _ := openDashboard(t, f)
	const isAsking = `document.querySelector("dialog").open`
	do := func(action, question, outcome string) {
		tab.Click(fmt.Sprintf("[data-action$=%q]", action))
		tab.Await("dialog[open]", question)
		tab.Click("dialog .primary")
		tab.Await("[role=status]", outcome)
	}

	visit(tab, "services/notes")
	tab.Click("[data-action$=stop]")
	tab.AwaitTrue(isAsking)
	tab.Eval("history.back()")
	tab.AwaitTrue("!" + isAsking)
	tab.Eval(`document.querySelector("dialog .primary").click()`)

	visit(tab, "services/notes")
	tab.Click("[data-action$=restart]")
	tab.AwaitTrue(isAsking)
	lab.Equal(t, "the stops so far", len(eventsOfKind(f, subjects.EventServiceStopped)), 0)
	f.Must("stop", "notes")
	tab.AwaitTrue("!" + isAsking) // since a restart would now start it

	do("start", "Start notes?", "Started.")
	lab.Equal(t, "the reply", f.public.Must(notesURL), "two")
	tab.AwaitTrue(`document.querySelector("[role=status]").textContent === ""`)
	do("stop", "Stop notes?", "Stopped.")
	f.AwaitPS("notes/web rift stopped")
	tab.Await("h1 + .state", "stopped")
	do("rollback?to=1", "It is stopped, and this starts it.", "what was stopped is started")
	lab.Equal(t, "the reply after the rollback", f.public.Must(notesURL), "one")
}

func TestDashboardLogAndEvents(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	image := f.lab.Push("app:v1", "one")
	f.Deploy(service("notes", scriptIn(image, "web", "echo 'a (needle'; exec sleep 1000", `stop_timeout = "1ms"`))).OK()
	f.Deploy(service("notes", scriptIn(image, "web", "busybox seq 300; while sleep 0.05; do echo busy $RANDOM; done", `stop_timeout = "1ms"`))).OK()
	tab, _, _ := openDashboard(t, f)
	visit(tab, "services/notes")
	tab.Await(".log", "busy")

	tab.Eval(`document.querySelector(".log").scrollTop = -200`)
	tab.Await(".log-status", "Paused")
	const view = `(box => box.scrollTop + box.textContent)(document.querySelector(".log"))`
	held := tab.Eval(view)
	tab.AwaitTrue(`/with \d\d+ new lines/.test(document.querySelector(".log-status").textContent)`)
	lab.Equal(t, "the log staying as it is", tab.Eval(view) == held, true)
	tab.Click("[data-command=pause]")
	lab.Await(t, func() error { return lab.Same("the log staying as it is", tab.Eval(view) == held, false) })
	tab.Click("[data-command=pause]")
	tab.Await(".log-status", "Paused")

	lab.Lacks(t, tab.Text(".log"), "needle")
	tab.Type("[data-command=search]", "(NEEDLE")
	tab.Await(".log", "revision 1", "a (needle")
	tab.Await(".log-status", "1 matching line")
	lab.Lacks(t, tab.Text(".log"), "busy")

	f.Must("user", "add", "early-bird", "--role", "viewer", "--dir", t.TempDir()+"/user")
	conn := f.admin(t)
	for range 2500 {
		_, err := bus.Request(t.Context(), conn, subjects.NodeUncordon, "admin", subjects.NodeRequest{Name: "rift"})
		lab.Check(t, err)
	}
	tab.Do(chromedp.Reload())
	visit(tab, "events")
	tab.Await(".timeline", "takes new services")
	tab.Type("#filter", "Early-Bird")
	tab.Await(".timeline", "user early-bird was added")
	tab.Type("#filter", "unheard-of")
	lab.Await(t, func() error { return lab.Same("the page", tab.Text("main"), "EventsNo events.") })
	tab.Type("#filter", "instance.started")
	tab.Click(`.timeline a[href="#/nodes/rift"]`)
	tab.Await("h1", "rift")
	tab.Click(`main a[href="#/services/notes"]`)
	tab.Await("h1", "notes")
}
