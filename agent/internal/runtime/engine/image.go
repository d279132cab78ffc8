package engine

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// localRegistry is podman's name for images that came from no registry.
const localRegistry = "localhost"

// An Image is what the agent needs to know of one.
type Image struct {
	subjects.Image
	Arch string
	Tags []string
	// Volumes are the paths that it declares as VOLUME.
	Volumes []string
	// Check is the command of its HEALTHCHECK, if it has one.
	Check                       []string
	CheckInterval, CheckTimeout time.Duration
}

// Resolve fetches what an image's name means now. If the registry does not give
// it and the engine has an image of that name, that is used, with a warning.
func (e *Engine) Resolve(ctx context.Context, name, login string) (image Image, warning string, err error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return image, "", err
	}
	if reference.Domain(named) == localRegistry {
		if image, err = e.inspect(ctx, name, nil); err != nil {
			err = fmt.Errorf("a name under localhost/ is never pulled, and the node's engine does not have it (see mcp image push): %w", err)
		}
		return image, "", err
	}
	// In full, podman cannot take a short name for one of another registry.
	full := reference.TagNameOnly(named).String()
	pullErr := e.Pull(ctx, full, login)
	if pullErr == nil {
		image, err = e.inspect(ctx, full, named)
		return image, "", err
	}
	if image, err = e.inspect(ctx, name, named); err != nil {
		return image, "", pullErr
	}
	return image, fmt.Sprintf("using the node's own copy of %s, since the pull failed: %v", name, pullErr), nil
}

// Local describes an image that the engine has.
func (e *Engine) Local(ctx context.Context, name string) (Image, error) {
	return e.inspect(ctx, name, nil)
}

// Load takes an archive as "docker save" writes it. Whether that worked shows in Local.
func (e *Engine) Load(ctx context.Context, archive io.Reader) error {
	result, err := e.api.ImageLoad(ctx, archive)
	if err != nil {
		return plain(err)
	}
	_, err = io.Copy(io.Discard, result)
	return errors.Join(err, result.Close())
}

// RemoveImage removes an image, unless it has another name than one or a container uses it.
func (e *Engine) RemoveImage(ctx context.Context, id, name string) error {
	image, err := e.Local(ctx, id)
	if errors.Is(err, runtime.ErrNotFound) || slices.ContainsFunc(image.Tags, func(tag string) bool { full, _ := spec.FullImage(tag); return full != name }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	_, err = e.api.ImageRemove(ctx, id, client.ImageRemoveOptions{PruneChildren: true})
	return plain(err)
}

// Pull fetches an image, with a login that is "USER:PASSWORD" or empty.
func (e *Engine) Pull(ctx context.Context, name, login string) error {
	var opts client.ImagePullOptions
	if user, password, ok := strings.Cut(login, ":"); ok {
		_, registry := spec.FullImage(name)
		auth, _ := json.Marshal(map[string]string{"username": user, "password": password, "serveraddress": registry})
		opts.RegistryAuth = base64.URLEncoding.EncodeToString(auth)
	}
	progress, err := e.api.ImagePull(ctx, name, opts)
	if err != nil {
		return plain(err)
	}
	defer progress.Close()
	for message, err := range progress.JSONMessages(ctx) {
		if err != nil {
			return plain(err)
		}
		if message.Error != nil { // podman reports a failure only here
			return errors.New(strings.TrimSpace(message.Error.Message))
		}
	}
	return nil
}

// inspect describes an image, with its digest in repository, which may be nil.
func (e *Engine) inspect(ctx context.Context, name string, repository reference.Named) (Image, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	found, err := e.api.ImageInspect(ctx, name)
	if err != nil {
		return Image{}, plain(err)
	}
	image := Image{Arch: found.Architecture, Tags: found.RepoTags, Image: subjects.Image{ID: "sha256:" + strings.TrimPrefix(found.ID, "sha256:")}}
	for _, text := range slices.Sorted(slices.Values(found.RepoDigests)) {
		if digest, err := reference.ParseNormalizedNamed(text); err == nil && repository != nil && digest.Name() == repository.Name() {
			image.Digest = digest.String()
			break
		}
	}
	if found.Config == nil {
		return image, nil
	}
	image.Volumes = slices.Sorted(maps.Keys(found.Config.Volumes))
	check := found.Config.Healthcheck
	if check == nil {
		if check, err = e.podmanCheck(ctx, found.ID); err != nil {
			return Image{}, err
		}
	}
	if check != nil && len(check.Test) > 1 {
		image.Check, image.CheckInterval, image.CheckTimeout = check.Test[1:], check.Interval, check.Timeout
		if check.Test[0] == "CMD-SHELL" {
			image.Check = []string{"/bin/sh", "-c", strings.Join(check.Test[1:], " ")}
		}
	}
	return image, nil
}

// podmanCheck reads an image's HEALTHCHECK from podman's own API, since the
// common one leaves it out in podman 4. Docker has no such path.
func (e *Engine) podmanCheck(ctx context.Context, id string) (*container.HealthConfig, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://engine/v4.0.0/libpod/images/"+id+"/json", nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return e.api.Dialer()(ctx) }}
	res, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	var image struct{ HealthCheck *container.HealthConfig }
	if res.StatusCode == http.StatusOK {
		err = json.NewDecoder(res.Body).Decode(&image)
	}
	return image.HealthCheck, err
}
