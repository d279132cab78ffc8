// Package images keeps the images that were pushed to the master, a layer at a
// time, and gives a node those that its services need.
package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/files"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	// keptRevisions of each service keep their images, for a rollback.
	keptRevisions = 5
	// An image that no such revision has stays for unusedFor, if it still has its name. A layer of no image stays for strayFor.
	unusedFor, strayFor = 7 * 24 * time.Hour, 24 * time.Hour
)

// Images are those of one cluster.
type Images struct {
	State *state.State
	Files files.Files

	changing sync.Mutex
	// awaited has the layers that pushes count on, between their question and their end.
	awaited map[string]lease
}

// A lease keeps a layer from being collected. One whose push was given up ends with its time.
type lease struct {
	pushes int
	until  time.Time
}

var digest = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func layerName(digest string) string {
	return files.Layers + "/" + strings.TrimPrefix(digest, "sha256:") + ".zst"
}

func keyOf(id string) string { return strings.TrimPrefix(id, "sha256:") }

// Missing returns the layers that the master lacks. It keeps all of the image's until the push has ended.
func (im *Images) Missing(_ context.Context, image subjects.PushedImage) (missing subjects.Layers, err error) {
	im.changing.Lock()
	defer im.changing.Unlock()
	if im.awaited == nil {
		im.awaited = map[string]lease{}
	}
	for _, layer := range image.Layers {
		if digest.MatchString(layer) {
			im.awaited[layerName(layer)] = lease{im.awaited[layerName(layer)].pushes + 1, time.Now().Add(strayFor)}
		}
		_, listed := im.Files.Index.Get(layerName(layer))
		if _, lost := os.Stat(im.Files.Path(layerName(layer))); (!listed || lost != nil) && !slices.Contains(missing.Digests, layer) {
			missing.Digests = append(missing.Digests, layer)
		}
	}
	return missing, nil
}

// PutLayer accepts a stream with a layer.
func (im *Images) PutLayer(ctx context.Context, req subjects.LayerRequest) (subjects.Opened, error) {
	req.User = bus.Caller(ctx)
	if !digest.MatchString(req.Digest) {
		return subjects.Opened{}, subjects.Errorf(subjects.CodeInvalid, "%.80q is not a digest", req.Digest)
	}
	return subjects.Opened{Nodes: []string{subjects.Master}}, bus.AcceptStream(ctx, subjects.Master, req.StreamRequest,
		func(ctx context.Context, s *bus.Stream) (int, error) {
			_, err := im.Files.Put(ctx, layerName(req.Digest), s.Reader(nil), func(staged string) error {
				_, err := bus.CheckLayer(staged, req.Digest)
				return err
			})
			return 0, err
		})
}

// Put records an image under a name, by its configuration alone.
func (im *Images) Put(ctx context.Context, req subjects.PushedImage) (result subjects.Result, err error) {
	var config struct {
		Architecture string
		RootFS       struct {
			DiffIDs []string `json:"diff_ids"`
		}
	}
	name, _ := spec.FullImage(req.Name)
	if err := json.Unmarshal(req.Config, &config); err != nil || name == "" || strings.Contains(name, "@") {
		return result, subjects.Errorf(subjects.CodeInvalid, "an image needs a configuration, and a name such as notes:v1")
	}
	image := subjects.PushedImage{
		ID:     fmt.Sprintf("sha256:%x", sha256.Sum256(req.Config)),
		Arch:   config.Architecture,
		Layers: config.RootFS.DiffIDs,
		Pushed: time.Now().UTC(),
		Config: req.Config,
	}
	if err := im.record(name, image); err != nil {
		return result, err
	}
	im.State.Emit(subjects.Event{
		Kind:    subjects.EventImagePushed,
		Actor:   bus.Caller(ctx),
		Message: name + " was pushed",
		Data:    map[string]string{"image": name, "id": image.ID},
	})
	return bus.Done(ctx, subjects.Step{
		Name:   "push",
		Status: subjects.StepOK,
		Detail: fmt.Sprintf("%s is %.19s, for %s", name, image.ID, image.Arch),
	}), im.Collect(ctx)
}

func (im *Images) record(name string, image subjects.PushedImage) error {
	im.changing.Lock()
	defer im.changing.Unlock()
	for _, layer := range image.Layers {
		f, ok := im.Files.Index.Get(layerName(layer))
		image.Size += f.Size
		if !ok {
			return subjects.Errorf(subjects.CodeRefused, "the master lacks the layer %.19s; push again", layer)
		}
	}
	if err := im.State.Images.Put(keyOf(image.ID), image); err != nil {
		return err
	}
	for _, layer := range image.Layers {
		if l, ok := im.awaited[layerName(layer)]; ok {
			im.awaited[layerName(layer)] = lease{max(l.pushes-1, 0), l.until}
		}
	}
	return im.State.Tags.Put(state.TagKey(name), state.Tag{Name: name, ID: image.ID})
}

// List lists the images, once for each name.
func (im *Images) List(_ context.Context, req subjects.PageRequest) (subjects.Page[subjects.PushedImage], error) {
	names := map[string][]string{}
	for _, tag := range im.State.Tags.All() {
		names[tag.ID] = append(names[tag.ID], tag.Name)
	}
	var rows []subjects.PushedImage
	for _, image := range im.State.Images.All() {
		image.Config = nil
		if names[image.ID] == nil {
			rows = append(rows, image)
		}
		for _, image.Name = range names[image.ID] {
			rows = append(rows, image)
		}
	}
	return bus.PageOf(rows, func(i subjects.PushedImage) string { return i.Name + " " + i.ID }, req), nil
}

// Remove takes its name from an image.
func (im *Images) Remove(ctx context.Context, req subjects.PullRequest) (subjects.Result, error) {
	name, _ := spec.FullImage(req.Image)
	if _, ok := im.State.Pushed(name); !ok {
		return subjects.Result{}, subjects.Errorf(subjects.CodeNotFound, "%.300q was not pushed; see mcp image list", req.Image)
	}
	if err := im.State.Tags.Delete(state.TagKey(name)); err != nil {
		return subjects.Result{}, err
	}
	im.State.Emit(subjects.Event{
		Kind:    subjects.EventImageRemoved,
		Actor:   bus.Caller(ctx),
		Message: name + " was removed",
		Data:    map[string]string{"image": name},
	})
	return bus.Done(ctx, subjects.Step{Name: "remove", Status: subjects.StepOK}), im.Collect(ctx)
}

// Get gives a node an image that it needs.
func (im *Images) Get(ctx context.Context, pin subjects.Image) (subjects.PushedImage, error) {
	image, ok := im.State.Images.Get(keyOf(pin.ID))
	if !ok || !im.State.Needs(bus.Caller(ctx),
		func(w subjects.Workload) bool { return slices.Contains(slices.Collect(maps.Values(w.Images)), pin) }) {
		return subjects.PushedImage{}, subjects.Errorf(subjects.CodeNotFound,
			"it has no image %.19s for this node; push it again", pin.ID)
	}
	return image, nil
}

// GetLayer sends a node a layer of such an image.
func (im *Images) GetLayer(ctx context.Context, req subjects.LayerRequest) (none subjects.Empty, err error) {
	if image, err := im.Get(ctx, subjects.Image{ID: req.Image, Pushed: true}); err != nil ||
		!slices.Contains(image.Layers, req.Digest) {
		return none, cmp.Or(err, errors.New("the image has no such layer"))
	}
	return none, bus.AcceptFromNode(ctx, req.Stream, func(ctx context.Context, s *bus.Stream) (int, error) {
		file, err := im.Files.Open(ctx, layerName(req.Digest))
		if err != nil {
			return 0, err
		}
		defer file.Close()
		return 0, s.SendAll(file)
	})
}

// Collect deletes the images that are of no more use, and their layers.
func (im *Images) Collect(ctx context.Context) error {
	im.changing.Lock()
	defer im.changing.Unlock()
	maps.DeleteFunc(im.awaited, func(_ string, l lease) bool { return l.pushes == 0 || time.Now().After(l.until) })
	if len(im.Files.Index.All()) == 0 {
		return nil
	}
	used, err := im.used(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, tag := range im.State.Tags.All() {
		if image, _ := im.State.Images.Get(keyOf(tag.ID)); used[tag.ID] || time.Since(image.Pushed) < unusedFor {
			used[tag.ID] = true
		} else {
			errs = append(errs, im.State.Tags.Delete(state.TagKey(tag.Name)))
		}
	}
	needed := map[string]bool{} // false for a layer of an image that goes
	for _, image := range im.State.Images.All() {
		for _, layer := range image.Layers {
			needed[layerName(layer)] = needed[layerName(layer)] || used[image.ID]
		}
		if !used[image.ID] {
			errs = append(errs, im.State.Images.Delete(keyOf(image.ID)))
		}
	}
	for name := range im.awaited {
		needed[name] = true
	}
	for _, f := range im.Files.Index.All() {
		if keep, known := needed[f.Name]; strings.HasPrefix(f.Name, files.Layers) && !keep &&
			(known || time.Since(f.Stored) > strayFor) {
			errs = append(errs, im.Files.Delete(f.Name))
		}
	}
	return errors.Join(errs...)
}

func (im *Images) used(ctx context.Context) (map[string]bool, error) {
	used := map[string]bool{}
	for _, s := range im.State.Services.All() {
		workloads := []*subjects.Workload{s.Current.Load(), s.Next.Load()}
		for n := s.LastRevision; n > max(s.LastRevision-keptRevisions, 0); n-- {
			r, _, err := im.State.Revision(ctx, s.Name, n)
			workloads = append(workloads, &r.Workload)
			if err != nil {
				return nil, err
			}
		}
		for _, w := range workloads {
			for _, image := range cmp.Or(w, new(subjects.Workload)).Images {
				used[image.ID] = true
			}
		}
	}
	return used, nil
}

// LinkRunning gives a folder a hard link to each layer of the pushed images that services run, or last ran.
// A layer that this master lacks is left out: its image must be pushed again either way.
func (im *Images) LinkRunning(dir string) error {
	im.changing.Lock()
	defer im.changing.Unlock()
	for _, s := range im.State.Services.All() {
		for _, w := range []*subjects.Workload{s.Current.Load(), s.Next.Load()} {
			for _, pin := range cmp.Or(w, new(subjects.Workload)).Images {
				image, _ := im.State.Images.Get(keyOf(pin.ID))
				for _, layer := range image.Layers {
					if err := im.link(layerName(layer), dir); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

func (im *Images) link(name, dir string) error {
	if err := os.MkdirAll(filepath.Join(dir, files.Layers), 0o700); err != nil {
		return err
	}
	err := os.Link(im.Files.Path(name), filepath.Join(dir, name))
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
