package ui

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/doctor"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestAThousandServices(t *testing.T) {
	nodes := []subjects.Node{{Name: "edge", Edge: true, Arch: "arm64", Status: subjects.NodeHealthy}}
	var services []subjects.Service
	var paths []subjects.EdgePath
	for i := range 1000 {
		node := fmt.Sprint("node-", i/50)
		if i%50 == 0 {
			nodes = append(nodes, subjects.Node{Name: node, Arch: "arm64", Status: subjects.NodeHealthy})
			paths = append(paths, subjects.EdgePath{Edge: "edge", Path: subjects.Path{To: node, Kind: subjects.PathDirect}})
		}
		services = append(services, subjects.Service{Name: fmt.Sprintf("app-%03d", i), Wanted: subjects.WantedRunning, Observed: subjects.StateRunning, Running: 1, Instances: 1, Revision: 1, Nodes: []string{node}})
	}
	services[999].Observed, services[999].Running, services[998].Comment = subjects.StateUnhealthy, 0, strings.Repeat("long", 100)
	s := &server{hostnames: []string{"127.0.0.1"}, sessions: &onlySession{key: "null"}} // which is what a page with no key sends
	s.use = func(_ context.Context, _ string, do func(*client.Client) error) error { return do(nil) }
	mux := http.NewServeMux()
	mux.Handle("/", s.routes())
	mux.Handle("/api/watch", s.lines(func(r *http.Request, _ *client.Client, send func(any)) error {
		none, findings := []any{}, doctor.Glance(doctor.Lists{Nodes: nodes, Services: services})
		for ok := true; ok; ok = bus.Sleep(r.Context(), subjects.HeartbeatInterval) {
			send(map[string]any{"fleet": map[string]any{"user": subjects.User{Name: "admin"}, "nodes": nodes, "services": services,
				"paths": paths, "findings": findings, "images": none, "jobs": none, "repositories": none}})
		}
		return nil
	}))
	web := httptest.NewServer(s.guard(mux))
	t.Cleanup(web.Close)

	tab := lab.Chromium(t)
	tab.Do(chromedp.Navigate(web.URL))
	tab.Await("main", "999 of 1,000", "10 more", "1 thing is wrong")
	tab.Await(".bad.chip", "app-999")
	tab.Survey("thousand")
	tab.Press(`nav a[href="#/services"]`)
	tab.Await("tbody tr:first-child", "app-999")
	tab.Await("main", "800 more")
	tab.Eval(`dispatchEvent(new KeyboardEvent("keydown", {key: "/"}))`)
	tab.Do(chromedp.KeyEvent("app-99"))
	tab.Await("tbody tr:last-child", "app-998")
	tab.Survey("filtered")
}
