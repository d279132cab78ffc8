package e2e

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// eventsOfKind returns the messages of all that are stored.
func eventsOfKind(f *fleet, kind string) (messages []string) {
	return slices.DeleteFunc(strings.Split(f.Must("events", "--kind", kind), "\n"), func(line string) bool { return !strings.Contains(line, kind) })
}

func TestOutdatedImages(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.lab.RequireLogin("me", "password")
		login := f.Command("registry", "login", lab.RegistryAddr, "--username", "me")
		login.Stdin = strings.NewReader("password")
		lab.Run(t, login).OK()
		web := f.lab.Push("app:1.2", "one")
		db, _ := f.lab.PushIndex("db:stable", "one", "foreign")
		definition := service("notes", container("web", web), container("db", db))
		f.Deploy(definition).OK()
		var pulls atomic.Int32
		f.lab.BeforePull(func(r *http.Request) {
			if r.Method == http.MethodGet && (strings.Contains(r.URL.Path, "/manifests/") || strings.Contains(r.URL.Path, "/blobs/")) {
				pulls.Add(1)
			}
		})
		lab.Contains(t, f.Run("outdated").Stderr, "Every image is up to date (2 checked).")
		lab.Equal(t, "the plan", f.Deploy(definition, "--dry-run").OK(), "notes: unchanged on rift")

		_, moved := f.lab.PushIndex("db:stable", "two", "foreign")
		for _, tag := range []string{"1.10", "2.0", "3.0-rc1"} {
			f.lab.Push("app:"+tag, tag)
		}
		table := f.Must("outdated")
		t.Log(table)
		lab.Contains(t, table, "notes/web", "1.10, 2.0", "notes/db", moved[:19])
		lab.Lacks(t, table, "rc1")
		lab.Contains(t, f.Deploy(definition, "--dry-run").OK(), "notes: update on rift", "The image of db, "+db+", has moved", moved[:19])
		lab.Equal(t, "the plan that keeps the images", f.Deploy(definition, "--dry-run", "--keep-images").OK(), "notes: unchanged on rift")
		lab.Equal(t, "the rows", len(lab.JSON[[]subjects.ImageStatus](f.Cluster, "outdated", "notes")), 2)
		lab.Equal(t, "the events", len(eventsOfKind(f, subjects.EventImageOutdated)), 3)
		lab.Equal(t, "the requests that count as pulls", pulls.Load(), 0)

		viewer := filepath.Join(t.TempDir(), "viewer")
		f.Must("user", "add", "viewer", "--role", "viewer", "--dir", viewer)
		f.Run("outdated", "--config", viewer).Fails(1, "--cached")
		f.Deploy(definition).OK()
		cached := f.Must("outdated", "--config", viewer, "--cached")
		lab.Contains(t, cached, "notes/web")
		lab.Lacks(t, cached, "notes/db")

		f.lab.RequireLogin("me", "another")
		refused := f.Run("outdated")
		refused.Fails(1, "not every image could be checked")
		lab.Contains(t, refused.Stdout, "could not check notes/db", "mcp registry login")
		lab.Contains(t, f.Deploy(definition, "--dry-run").OK(), "notes: the same definition", "may have moved")
	})
}

func TestImagesAreCheckedOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	f.Deploy(service("notes", container("web", f.lab.Push("app:v1", "one")))).OK()
	f.lab.Push("app:v2", "two")
	lab.Contains(t, f.Run("outdated", "--cached").Stderr, "No image has been checked.")

	var lists atomic.Int32
	f.lab.BeforePull(func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/tags/list") {
			lists.Add(1)
		}
	})
	lab.Edit(t, f.Master.Config, "[server]", "[images]\ncheck_interval = '1s'\n\n[server]")
	for range 2 { // a master that restarts does not announce it again
		f.Master.Restart()
		enough := lists.Load() + 3
		lab.Await(t, func() error { return lab.Same("having been asked three times", lists.Load() >= enough, true) })
	}
	events := eventsOfKind(f, subjects.EventImageOutdated)
	lab.Equal(t, "the events", len(events), 1)
	lab.Contains(t, events[0], "version v2")
}

func TestAutomaticUpdates(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	var heads atomic.Int32
	f.lab.BeforePull(func(r *http.Request) {
		if r.Method == http.MethodHead {
			heads.Add(1)
		}
	})
	awaitTwoLooks := func() {
		enough := heads.Load() + 3
		lab.Await(t, func() error { return lab.Same("having looked twice more", heads.Load() >= enough, true) })
	}
	revisions := func() int { return len(lab.JSON[[]subjects.Revision](f.Cluster, "history", "notes")) }
	awaitRevision := func(n int) {
		lab.Await(t, func() error {
			status := lab.JSON[subjects.ServiceStatus](f.Cluster, "status", "notes")
			return lab.Same("the revision and the change", []any{status.Service.Revision, status.Change}, []any{n, ""})
		})
	}
	image := f.lab.Push("app:stable", "one")
	f.Deploy(service("notes", "[update]\nauto = '@every 1s'\non_failure = 'rollback'", container("web", image), `volumes = ["data:/data"]`,
		publicRoute("notes.example.com"))).OK()
	f.public.Must(notesURL + "/write?path=/data/note&text=kept")
	awaitTwoLooks()
	lab.Equal(t, "the snapshots while nothing is new", len(lab.JSON[[]subjects.Snapshot](f.Cluster, "snapshot", "list")), 0)

	f.lab.Push("app:stable", "two")
	awaitRevision(2)
	lab.Equal(t, "the reply", f.public.Must(notesURL), "two")
	lab.Equal(t, "the data", f.public.Must(notesURL+"/file?path=/data/note"), "kept")
	snapshots := lab.JSON[[]subjects.Snapshot](f.Cluster, "snapshot", "list")
	lab.Equal(t, "the snapshots, and the revision of the first", []int{len(snapshots), snapshots[0].Revision}, []int{1, 1})
	lab.Contains(t, f.Must("history", "notes"), "master", "update")

	f.Must("rollback", "notes")
	awaitTwoLooks()
	lab.Equal(t, "the reply after a rollback", f.public.Must(notesURL), "one")
	lab.Contains(t, f.Must("outdated"), "revision 2 had it, and was rolled back")

	f.lab.Push("app:stable", "three", func(c *v1.Config) { c.Entrypoint = []string{"/bin/false"} })
	lab.Await(t, func() error {
		return lab.Has(f.Must("events", "--kind", subjects.EventUpdateFailed), "the update of notes failed", "is in the snapshot")
	})
	f.public.Await(notesURL, "one")
	awaitTwoLooks()
	lab.Equal(t, "the revisions after a failure", revisions(), 4)
	lab.Contains(t, f.Must("outdated", "--cached"), "revision 4 failed with it")

	lab.Check(t, f.Deploy(service("notes", "[update]\nauto = '@every 1s'\n[snapshot]\nmethod = 'exec: false'", container("web", image),
		`volumes = ["data:/data"]`, publicRoute("notes.example.com")), "--keep-images").Err())
	f.lab.Push("app:stable", "four")
	lab.Await(t, func() error {
		return lab.Has(f.Must("events", "--kind", subjects.EventUpdateFailed), "since its snapshot failed")
	})
	lab.Equal(t, "the reply with no snapshot", f.public.Must(notesURL), "one")
}
