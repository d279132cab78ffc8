package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
)

// A household has forty services, of which some are broken. With $MCP_SCREENSHOTS this saves a picture of every page.
func TestDashboardOfAHousehold(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman, quickProbe)
	machine := f.lab.Machine("pi")
	pi := f.Join(machine, lab.NodeOptions{Engine: machine.Engine(lab.Podman)})
	f.AddRepository(lab.PathRepository(t).Init()).OK()
	f.feed(t, "jane:$2a$04$"+strings.Repeat("a", 53), "secret", "set", "family").OK()
	app, db := f.lab.Push("app:1.4", "one"), f.lab.Push("postgres:16", "one")
	services := filepath.Join(filepath.Dir(f.Profile), "services")
	lab.Check(t, os.MkdirAll(services, 0o755))
	define := func(name, node string, parts ...string) {
		text := service(name, append([]string{fmt.Sprintf("node = %q", node)}, parts...)...)
		lab.Check(t, os.WriteFile(filepath.Join(services, name+".toml"), []byte(text), 0o644))
	}
	web, data := container("web", app), `volumes = ["data:/data"]`
	for i, name := range strings.Fields(`adguard audiobooks bookmarks budget calendar chat contacts dashboard-of-the-garden feeds files
		forge grafana homepage jellyfin kanban mail-archive mealie metrics music paperless passwords printer recipes scanner
		sensors shop status syncthing tasks torrents weather zigbee`) {
		define(name, map[bool]string{true: "pi", false: "rift"}[i%8 == 0], web, publicRoute(name+".example.com"))
	}
	define("photos", "rift", offsite, `comment = "The family's photos"`, web, data, publicRoute("photos.example.com"),
		`auth = { basic = "family", except = ["/share"] }`, `max_body = "2GiB"`, `rate_limit = "100/1m"`)
	define("postgres", "rift", offsite, container("db", db), data, internalRoute, `mode = "tcp"`, "port = 5432", `from = ["photos", "wiki"]`)
	define("wiki", "rift", web, data, publicRoute("wiki.example.com"), `allow = ["203.0.113.0/24"]`, container("indexer", app))
	define("notes", "rift", scriptIn(app, "migrate", "echo migrated", "once = true"), web, publicRoute("notes.example.com"),
		scriptIn(app, "digest", "echo the mail server is away; exit 3", `schedule = "@every 20s"`))
	define("reports", "rift", scriptIn(app, "nightly", "true", `schedule = "0 3 * * *"`))
	define("blog", "rift", web, `restart = "no"`, publicRoute("blog.example.com"))
	define("old-forum", "rift", web)
	f.Deploy(service("search", "replicas = 2", web, publicRoute("search.example.com"))).OK()
	f.Must("sync")

	f.Must("snapshot", "photos")
	f.Must("stop", "wiki/indexer")
	f.Must("stop", "old-forum")
	f.public.Must("https://blog.example.com/exit?code=1")
	f.lab.Push("postgres:17", "two")
	f.lab.Push("postgres:16", "patched")
	f.Must("outdated")
	for range 20 {
		f.public.Must(notesURL + "/say?text=a+note+was+saved")
		f.public.Must("https://search.example.com")
	}
	pi.Kill()

	tab, _, _ := openDashboard(t, f)
	tab.Await(".verdict", "3 things are wrong", "pi is unhealthy", "see that it is on", "exited with code 1", "mcp logs blog", "the job notes/digest")
	for _, page := range []struct {
		path  string
		wants []string
	}{
		{"", []string{"wiki partly stopped", "1 of 3backed up off-site", "1image out of date"}},
		{"services", []string{"degraded", "partly stopped", "exited", "unreachable", "only jobs"}},
		{"services/notes", []string{"a note was saved", "notes/digest", "exited with code 3", "notes.example.com", "up to date"}},
		{"services/search", []string{"degraded", "what came in at pi is not known"}},
		{"services/photos", []string{"Last off-site copy", "sign-in by password", "no sign-in for /share"}},
		{"nodes/pi", []string{"unhealthy", "adguard", "node.down"}},
		{"routes", []string{"adguard.example.comno instance", "only from 203.0.113.0/24", "at most 100/1m", "bodies up to 2GiB", "postgres.svc.mcp.internal:5432", "photos, wiki"}},
		{"jobs", []string{"reports/nightly", "not run yet", "notes/migrate", "Exit code"}},
		{"backups", []string{"photos", "offsite", "no off-site copy", "mcp snapshot postgres"}},
		{"images", []string{"postgres/db", "tag has moved", "17", "mcp deploy postgres"}},
		{"events", []string{"node.down"}},
	} {
		visit(tab, page.path)
		tab.Await("main", page.wants...)
		tab.Survey("household-" + strings.ReplaceAll(page.path, "/", "-"))
	}
}
