package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
)

// The deploys bring a secret and the stop does not, so they wait for different things.
func TestAnAbandonedChangeDoesNotUndoALaterOne(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	file := f.project(t, map[string]string{"compose.yaml": `
name: shop
services:
  web:
    image: IMAGE
    environment: [LISTEN=:8080, "DB_PASSWORD=${DB_PASSWORD}"]
    expose: [8080]
    x-mcp: {routes: [{hostname: notes.example.com, public: true}]}
`})
	deploy := func(password string) *lab.Process {
		writeTree(t, filepath.Dir(file), map[string]string{".env": "DB_PASSWORD=" + password})
		return f.lab.Outside.StartCommand("deploy", f.Command("deploy", "-f", file))
	}
	pulling, proceed := make(chan struct{}), make(chan struct{})
	notePull := sync.OnceFunc(func() { close(pulling) })
	f.lab.BeforePull(func(r *http.Request) {
		if strings.Contains(r.URL.Path, "/blobs/") {
			notePull()
			<-proceed
		}
	})
	deploy("first-hunter2")
	<-pulling

	for _, password := range []string{"second-hunter2", "third-hunter2", "fourth-hunter2"} {
		abandoned := deploy(password)
		abandoned.Await("waiting for another change")
		abandoned.Signal(syscall.SIGINT)
		abandoned.Wait()
	}
	stop := f.lab.Outside.StartCommand("stop", f.Command("stop", "shop"))
	stop.Await("waiting for another change")
	close(proceed)
	lab.Equal(t, "the exit code", stop.Wait(), 0)

	lab.Equal(t, "the deploys before the stop ended", strings.Count(f.Master.Log(), "deploy of shop succeeded"), 4)
	lab.Equal(t, "what runs", f.engine.Must("ps", "--quiet"), "")
	f.Must("start", "shop")
	lab.Equal(t, "the password", f.public.Must(notesURL+"/env/DB_PASSWORD"), "fourth-hunter2")
}
