package engine

import (
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/moby/moby/client"
)

// The real podman does this only in a race.
func TestAListThatAContainerLeftIsAskedForAgain(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	ln, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	var lists atomic.Int32
	go func() { // it ends with the listener
		_ = http.Serve(ln, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if strings.HasSuffix(r.URL.Path, "/containers/json") && lists.Add(1) == 1 {
				w.WriteHeader(http.StatusInternalServerError)
				_, _ = io.WriteString(w, `{"message": "container 5a75 does not exist in database: no such container"}`)
				return
			}
			_, _ = io.WriteString(w, `[{"Id": "other"}]`)
		}))
	}()
	api, _, err := connect("unix://" + socket)
	if err != nil {
		t.Fatal(err)
	}
	list, err := (&Engine{api: api}).listContainers(t.Context(), client.ContainerListOptions{})
	if err != nil || len(list.Items) != 1 {
		t.Errorf("got %v, %v", list.Items, err)
	}
}
