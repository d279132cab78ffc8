// Package images gets a node's images, from a registry or from the master, and
// removes those that it got once no service has recently used them.
package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/registry"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// unusedFor is how long an image is kept that was asked for, and that no service has run since.
const unusedFor = time.Hour

// Config is what images need of the node.
type Config struct {
	Dir, Node string
	Engine    *engine.Engine
	// Conn leads to the master, when there is a link.
	Conn *nats.Conn
	// Login returns "USER:PASSWORD" for a registry, or "".
	Login func(ctx context.Context, registry string) string
	Log   *slog.Logger
}

// Images are those of one engine.
type Images struct {
	cfg Config
	// getting is locked for reading while an image is asked for, and for writing while some are removed.
	getting sync.RWMutex
	// followers has each *follower as a key.
	followers  sync.Map
	registries registry.Client

	mu   sync.Mutex
	ours map[string]entry // by the engine's id
}

// An entry is an image that the engine did not have before mcp got it.
type entry struct {
	// Pin is the id by which revisions know it.
	Pin    string   `json:"pin"`
	Name   string   `json:"name"`
	Layers []string `json:"layers,omitempty"`
	// Got is when it was last asked for, and Used is whether a service has run it since.
	Got  time.Time `json:"got"`
	Used bool      `json:"used,omitempty"`
}

func (im *Images) ledger() string { return filepath.Join(im.cfg.Dir, "images.json") }

// Load reads which images are mcp's. If that is lost, none is.
func Load(cfg Config) *Images {
	im := &Images{cfg: cfg}
	if disk.ReadJSON(im.ledger(), &im.ours) != nil || im.ours == nil {
		im.ours = map[string]entry{}
	}
	return im
}

// Resolve fetches what a name means now.
func (im *Images) Resolve(ctx context.Context, name string) (image engine.Image, warning string, err error) {
	im.getting.RLock()
	defer im.getting.RUnlock()
	full, host := spec.FullImage(name)
	before, _ := im.cfg.Engine.Local(ctx, full)
	image, warning, err = im.cfg.Engine.Resolve(im.reporting(ctx, name, subjects.Image{}), name, im.cfg.Login(ctx, host))
	if err == nil && warning == "" && image.Digest != "" && image.ID != before.ID && len(image.Tags) <= 1 {
		im.note(image.ID, entry{Pin: image.ID, Name: full})
	} else {
		im.mark(image.ID, false)
	}
	return image, warning, fit(image, err)
}

// Fetch makes sure that the engine has a pinned image, and keeps it for the helper or deploy that follows.
func (im *Images) Fetch(ctx context.Context, pin subjects.Image) (engine.Image, error) {
	return im.get(ctx, pin, false)
}

// Use fetches an image for a service that runs it. From then on it stays only while a service has it among its last few.
func (im *Images) Use(ctx context.Context, pin subjects.Image) (engine.Image, error) {
	return im.get(ctx, pin, true)
}

func (im *Images) get(ctx context.Context, pin subjects.Image, used bool) (engine.Image, error) {
	im.getting.RLock()
	defer im.getting.RUnlock()
	// Another architecture, or another store, has another id for the same content.
	for _, name := range []string{pin.ID, pin.Digest, pushedName(pin)} {
		if name == "" {
			continue
		}
		image, err := im.cfg.Engine.Local(ctx, name)
		if !errors.Is(err, runtime.ErrNotFound) {
			im.mark(image.ID, used)
			return image, fit(image, err)
		}
	}
	e := entry{Pin: pin.ID, Name: cmp.Or(pushedName(pin), pin.Digest), Used: used}
	err := fmt.Errorf("the image %.19s is not on this node and came from no registry; see mcp image push", pin.ID)
	if _, host := spec.FullImage(pin.Digest); pin.Pushed {
		e.Layers, err = im.load(im.reporting(ctx, pin.Short(), pin), pin)
	} else if pin.Digest != "" {
		repository, _, _ := strings.Cut(pin.Digest, "@")
		err = im.cfg.Engine.Pull(im.reporting(ctx, repository, pin), pin.Digest, im.cfg.Login(ctx, host))
	}
	var image engine.Image
	if err == nil {
		image, err = im.cfg.Engine.Local(ctx, e.Name)
	}
	if err == nil {
		im.note(image.ID, e)
	}
	return image, fit(image, err)
}

var noSuchArch = regexp.MustCompile(`no matching manifest for|no image found in .* for architecture`)

// fit turns an image for another architecture into CodeUnsupported, so that the master can try another node.
func fit(image engine.Image, err error) error {
	if err != nil && noSuchArch.MatchString(err.Error()) || err == nil && !subjects.Runs(goruntime.GOARCH, image.Arch) {
		return subjects.Errorf(subjects.CodeUnsupported, "the image is not made for %s", goruntime.GOARCH)
	}
	return err
}

func (im *Images) note(id string, e entry) {
	im.mu.Lock()
	defer im.mu.Unlock()
	e.Got = time.Now()
	im.ours[id] = e
	im.saveLocked()
}

// mark notes that an image which the engine had already was asked for, if it is mcp's.
func (im *Images) mark(id string, used bool) {
	im.mu.Lock()
	e, ours := im.ours[id]
	im.mu.Unlock()
	if ours && (!used || !e.Used) {
		e.Used = used
		im.note(id, e)
	}
}

func (im *Images) saveLocked() {
	if err := disk.WriteJSON(im.ledger(), im.ours); err != nil {
		im.cfg.Log.Warn("could not note which images are mcp's", "err", err)
	}
}

// Collect removes mcp's images that are not among the pins that keep returns, and the layers that only they had.
// It leaves one that a container uses, or that someone has given another name.
// While an image is being asked for it does nothing.
func (im *Images) Collect(ctx context.Context, keep func() map[string]bool) {
	if !im.getting.TryLock() {
		return
	}
	defer im.getting.Unlock()
	im.mu.Lock()
	defer im.mu.Unlock()
	kept, before, layers := keep(), len(im.ours), map[string]bool{}
	for id, e := range im.ours {
		if !kept[e.Pin] && (e.Used || time.Since(e.Got) > unusedFor) {
			err := im.cfg.Engine.RemoveImage(ctx, id, e.Name)
			if err == nil { // else the next collection tries again
				delete(im.ours, id)
				continue
			}
		}
		for _, digest := range e.Layers {
			layers[filepath.Base(im.layerPath(digest))] = true
		}
	}
	removed := len(im.ours) < before
	if removed {
		im.saveLocked()
	}
	files, _ := os.ReadDir(im.layerDir())
	for _, file := range files {
		if info, err := file.Info(); err == nil && !layers[file.Name()] && (removed || time.Since(info.ModTime()) > unusedFor) {
			os.Remove(filepath.Join(im.layerDir(), file.Name()))
		}
	}
}
