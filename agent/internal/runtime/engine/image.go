package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
	// Confirmed says that Digest is what the registry has just given for the name.
	Confirmed bool
	Arch      string
	Tags      []string
	// Volumes are the paths that it declares as VOLUME.
	Volumes []string
	// Check is the command of its HEALTHCHECK, if it has one.
	Check                       []string
	CheckInterval, CheckTimeout time.Duration
	CheckStartPeriod            time.Duration
	CheckRetries                int
	// CheckIsHidden says that no API of the engine's shows the check, which was found in its store.
	CheckIsHidden bool

	digests []string // all that the engine knows it by
}

// HasDigest reports whether the engine got the image through a manifest or index with a digest.
func (i Image) HasDigest(digest string) bool {
	return slices.ContainsFunc(i.digests, func(known string) bool { return strings.HasSuffix(known, "@"+digest) })
}

// Resolve fetches what an image's name means now. If the registry does not give
// it and the engine has an image of that name, that is used, with a warning.
func (e *Engine) Resolve(ctx context.Context, name, login string) (image Image, warning string, err error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return image, "", err
	}
	if reference.Domain(named) == localRegistry {
		image, err = e.inspect(ctx, name, nil)
		if err != nil {
			err = fmt.Errorf("a name under localhost/ is never pulled, and the node's engine does not have it "+
				"(see mcp image push): %w", err)
		}
		return image, "", err
	}
	// In full, podman cannot take a short name for one of another registry.
	full := reference.TagNameOnly(named).String()
	began := time.Now()
	digest, pullErr := e.pull(ctx, full, login)
	if canonical, ok := named.(reference.Canonical); ok {
		digest = canonical.Digest().String()
	}
	if pullErr == nil {
		image, err = e.pulled(ctx, named, digest, began)
		return image, "", err
	}
	image, err = e.inspect(ctx, name, named)
	if err != nil {
		return image, "", pullErr
	}
	return image, fmt.Sprintf("using the node's own copy of %s, since the pull failed: %v", name, pullErr), nil
}

// pulled describes the image of a pull that began at a time. Its digest may not be known yet.
func (e *Engine) pulled(ctx context.Context, named reference.Named, digest string, began time.Time) (Image, error) {
	image, err := e.Local(ctx, reference.TagNameOnly(named).String())
	if err != nil {
		return image, err
	}
	if digest != "" {
		image.Digest, image.Confirmed = named.Name()+"@"+digest, true
		return image, nil
	}
	image.Digest, image.Confirmed, err = e.digestIn(ctx, named, image, began)
	return image, err
}

// Local describes an image that the engine has.
func (e *Engine) Local(ctx context.Context, name string) (Image, error) {
	return e.inspect(ctx, name, nil)
}

// RemoveImage removes an image, unless it has another name than one or a container uses it.
func (e *Engine) RemoveImage(ctx context.Context, id, name string) error {
	image, err := e.Local(ctx, id)
	otherName := func(tag string) bool {
		full, _ := spec.FullImage(tag)
		return full != name
	}
	if errors.Is(err, runtime.ErrNotFound) || slices.ContainsFunc(image.Tags, otherName) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	_, err = e.api.ImageRemove(ctx, id, client.ImageRemoveOptions{PruneChildren: true})
	return plain(err)
}

// inspect describes an image, with its digest in repository, which may be nil.
func (e *Engine) inspect(ctx context.Context, name string, repository reference.Named) (Image, error) {
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	found, err := e.api.ImageInspect(limited, name)
	if err != nil {
		return Image{}, plain(err)
	}
	image := Image{Arch: found.Architecture, Tags: found.RepoTags, digests: found.RepoDigests}
	image.ID = "sha256:" + strings.TrimPrefix(found.ID, "sha256:")
	if repository != nil {
		image.Digest, _, err = e.digestIn(ctx, repository, image, time.Now())
		if err != nil {
			return Image{}, err
		}
	}
	if found.Config == nil {
		return image, nil
	}
	image.Volumes = slices.Sorted(maps.Keys(found.Config.Volumes))
	check := found.Config.Healthcheck
	if check == nil {
		check, err = e.podmanCheck(ctx, image.ID)
		if err != nil {
			return Image{}, err
		}
	}
	if check == nil {
		store, err := e.podmanStore(ctx)
		if err != nil {
			return Image{}, err
		}
		check, image.CheckIsHidden = store.check(image.ID), true
	}
	if check != nil && len(check.Test) > 1 {
		image.Check, image.CheckInterval, image.CheckTimeout = check.Test[1:], check.Interval, check.Timeout
		image.CheckStartPeriod, image.CheckRetries = check.StartPeriod, check.Retries
		if check.Test[0] == "CMD-SHELL" {
			image.Check = []string{"/bin/sh", "-c", strings.Join(check.Test[1:], " ")}
		}
	}
	return image, nil
}

// podmanCheck reads the HEALTHCHECK of an image in Docker's format from podman's own API, since the common one leaves it out.
func (e *Engine) podmanCheck(ctx context.Context, id string) (*container.HealthConfig, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	dialect, err := e.transport.dialect(ctx)
	if err != nil || !dialect.podman {
		return nil, err
	}
	var image struct{ HealthCheck *container.HealthConfig }
	err = e.askPodman(ctx, "/images/"+strings.TrimPrefix(id, "sha256:")+"/json", &image)
	return image.HealthCheck, plain(err)
}
