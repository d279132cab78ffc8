package images

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

func TestAPushKeepsTheLayersThatItWasToldAreThere(t *testing.T) {
	layer := "sha256:" + strings.Repeat("a", 64)
	for name, ofAnImage := range map[string]bool{"the layer of an image that goes": true, "a layer that is left over": false} {
		disk := &files.Disk{Dirs: map[string]string{files.Layers: t.TempDir()}}
		im := &Images{State: state.InMemory(state.NewID), Files: files.Files{Disk: disk, Index: kv.NewTable[files.File]()}}
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		path := im.Files.Path(layerName(layer))
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(os.WriteFile(path, nil, 0o600))
		check(im.Files.Index.Put(layerName(layer), files.File{Name: layerName(layer), Stored: time.Now().Add(-2 * strayFor)}))
		if ofAnImage {
			check(im.State.Images.Put("old", subjects.PushedImage{ID: "sha256:old", Layers: []string{layer}}))
		}

		image := subjects.PushedImage{ID: "sha256:new", Layers: []string{layer}, Config: json.RawMessage("{}")}
		if missing, _ := im.Missing(t.Context(), image); len(missing.Digests) > 0 {
			t.Fatalf("%s: it is missing", name)
		}
		check(im.Collect(t.Context()))
		check(im.record("localhost/notes:v2", image))

		check(im.State.Tags.Delete(state.TagKey("localhost/notes:v2")))
		check(im.Collect(t.Context()))
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s: it stays after its push has ended and its image has gone", name)
		}
	}
}
