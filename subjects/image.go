package subjects

import "time"

var (
	// ImageMissing returns the layers of an image that the master lacks.
	ImageMissing = Call[PushedImage, Layers]{Scope: ScopeAPI, Verb: "image.missing"}
	// LayerPut opens a stream to the node "master", which takes a layer in zstd.
	LayerPut = Call[LayerRequest, Opened]{Scope: ScopeAPI, Verb: "image.layer"}
	// ImagePut records an image whose layers the master has.
	ImagePut = Call[PushedImage, Result]{Scope: ScopeAPI, Verb: "image.put"}
	// ImageList lists the images that the master keeps.
	ImageList = Call[PageRequest, Page[PushedImage]]{Scope: ScopeAPI, Verb: "image.list", ReadOnly: true}
	// ImageRemove takes its name from a pushed image, so that the name means the registry's again.
	ImageRemove = Call[PullRequest, Result]{Scope: ScopeAPI, Verb: "image.remove"}

	// ImageGet gives a node the configuration of a pushed image that one of its services needs.
	ImageGet = Call[Image, PushedImage]{Scope: ScopeRPC, Verb: "image.get"}
	// LayerGet opens a stream with one of its layers, in zstd.
	LayerGet = Call[LayerRequest, Empty]{Scope: ScopeRPC, Verb: "image.layer"}
)

// A PushedImage is one that the master keeps, and a row of `mcp image list`.
type PushedImage struct {
	// Name is empty once a later image has taken it.
	Name string `json:"name"`
	ID   string `json:"id"`
	Arch string `json:"arch"`
	// Layers are the digests of the uncompressed layers, and Size is the sum of the compressed ones.
	Layers []string  `json:"layers"`
	Size   int64     `json:"size"`
	Pushed time.Time `json:"pushed"`
	// Config is the image's configuration. A list leaves it out.
	Config []byte `json:"config,omitempty"`
}

// Layers are digests.
type Layers struct {
	Digests []string `json:"digests"`
}

// A LayerRequest names a layer of an image.
type LayerRequest struct {
	StreamRequest
	Image  string `json:"image,omitempty"`
	Digest string `json:"digest"`
}

// Runs reports whether a node of one architecture runs an image of another.
func Runs(node, image string) bool {
	return image == "" || image == node || node == "amd64" && image == "386" || node == "arm64" && image == "arm"
}
