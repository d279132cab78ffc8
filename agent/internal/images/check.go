package images

import (
	"context"
	"fmt"
	"strings"

	"github.com/metacircular/mcp/agent/internal/registry"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Check finds out what Resolve would give for a name, without fetching it.
func (im *Images) Check(ctx context.Context, q subjects.ImageQuery) (news subjects.ImageNews, err error) {
	tagged, _, hasDigest := strings.Cut(q.Image, "@")
	full, host := spec.FullImage(tagged)
	if host == "localhost" {
		return subjects.ImageNews{Moved: im.movedLocally(ctx, q)}, nil
	}
	session, err := im.registries.Open(full, im.cfg.Login(ctx, host))
	if err != nil {
		return news, subjects.Errorf(subjects.CodeInvalid, "%.300q is not the name of an image: %v", q.Image, err)
	}
	defer session.Close()
	if !hasDigest {
		digest, err := session.Digest(ctx)
		if err != nil && q.Pinned.Digest == "" { // it was built here, and a deploy takes the engine's again
			return subjects.ImageNews{Moved: im.movedLocally(ctx, q)}, nil
		}
		if err != nil {
			return news, err
		}
		if !im.isPinned(ctx, q.Pinned, digest) {
			news.Moved = digest
		}
	}
	if !q.Versions || !registry.IsVersion(session.Tag()) {
		return news, nil
	}
	tags, err := session.Tags(ctx)
	if err != nil {
		return news, fmt.Errorf("list its versions: %w", err)
	}
	news.Newer = registry.Newer(session.Tag(), tags)
	return news, nil
}

// isPinned asks the engine too, since an older agent pinned one platform's manifest where a registry names the index.
func (im *Images) isPinned(ctx context.Context, pin subjects.Image, digest string) bool {
	if strings.HasSuffix(pin.Digest, "@"+digest) {
		return true
	}
	image, err := im.cfg.Engine.Local(ctx, pin.ID)
	return err == nil && image.HasDigest(digest)
}

func (im *Images) movedLocally(ctx context.Context, q subjects.ImageQuery) (id string) {
	image, err := im.cfg.Engine.Local(ctx, q.Image)
	if err != nil || image.ID == q.Pinned.ID {
		return ""
	}
	return image.ID
}
