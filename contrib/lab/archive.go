package lab

import (
	"archive/tar"
	"bytes"
	"errors"
	"path/filepath"
	"testing/fstest"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Archive saves an image with the label "test" and two layers: the test app, and the file /version. It returns the archive's path.
func (l *Lab) Archive(version, arch string) string {
	l.t.Helper()
	var content bytes.Buffer
	w := tar.NewWriter(&content)
	Check(l.t, errors.Join(w.AddFS(fstest.MapFS{"version": {Data: []byte(version), Mode: 0o644}}), w.Close()))
	app, err := appLayer()
	Check(l.t, err)
	config := v1.Config{Entrypoint: []string{"/bin/testapp"}, Env: []string{"PATH=/bin"}, Labels: map[string]string{"test": version}}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	Check(l.t, err)
	image, err = mutate.AppendLayers(image, app, static.NewLayer(content.Bytes(), types.DockerLayer))
	Check(l.t, err)
	path := filepath.Join(l.t.TempDir(), "image.tar")
	Check(l.t, tarball.WriteToFile(path, name.MustParseReference("localhost/archived:latest"), image))
	return path
}
