// Package files keeps what is too large for the store: snapshots and the layers
// of images. The store lists them, and each of three masters has a copy of every one.
package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/nats-io/nats.go"
	"github.com/shirou/gopsutil/v4/disk"
	"golang.org/x/sync/singleflight"

	"github.com/metacircular/mcp/kv"
)

// The folders that a file's name starts with.
const Snapshots, Layers = "snapshots", "layers"

const (
	// Bucket lists the files by name.
	Bucket = "files"
	// headroom is the free space that a file must leave, for the store.
	headroom = 128 << 20
)

// A File is a record of the bucket.
type File struct {
	Name   string    `json:"name"`
	Size   int64     `json:"size"`
	SHA256 string    `json:"sha256"`
	Stored time.Time `json:"stored"`
}

// A Disk is one master's copies.
type Disk struct {
	// Dirs has the directory of each folder.
	Dirs map[string]string
	// Member is 0 for a lone master.
	Member int
	Conn   *nats.Conn
	Log    *slog.Logger

	fetching singleflight.Group
}

// Path returns where a file is, or would be.
func (d *Disk) Path(name string) string {
	folder, rest, _ := strings.Cut(name, "/")
	return filepath.Join(d.Dirs[folder], filepath.Join("/", rest))
}

// Room refuses a file that would leave too little.
func (d *Disk) Room(name string, size int64) error {
	dir := filepath.Dir(d.Path(name))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if usage, err := disk.Usage(dir); err == nil && int64(usage.Free) < size+headroom {
		return fmt.Errorf("the master has %d MiB free in %s, and needs %d", usage.Free>>20, dir, (size+headroom)>>20)
	}
	return nil
}

// write stores a file here, if check takes it. A snapshot gets a file beside it for sha256sum.
func (d *Disk) write(name string, from io.Reader, check func(staged string, f File) error) (f File, err error) {
	path := d.Path(name)
	if err := d.Room(name, 0); err != nil {
		return f, err
	}
	staged, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return f, err
	}
	defer staged.Cleanup() //nolint:errcheck // after the rename there is nothing to do
	sum := sha256.New()
	for f = (File{Name: name, Stored: time.Now().UTC()}); err == nil; {
		var n int64
		n, err = io.CopyN(io.MultiWriter(staged, sum), from, headroom/4)
		if err == nil {
			err = d.Room(name, 0)
		}
		f.Size += n
	}
	if !errors.Is(err, io.EOF) {
		return f, err
	}
	f.SHA256 = hex.EncodeToString(sum.Sum(nil))
	if err := check(staged.Name(), f); err != nil {
		return f, err
	}
	err = staged.CloseAtomicallyReplace()
	if err == nil && strings.HasPrefix(name, Snapshots) && !strings.HasSuffix(name, ".json") {
		err = renameio.WriteFile(path+".sha256", []byte(f.SHA256+"  "+filepath.Base(path)+"\n"), 0o600,
			renameio.WithTempDir(filepath.Dir(path)))
	}
	return f, err
}

// Sweep deletes the files that were being written when the master last stopped. Nothing may be writing yet.
func (d *Disk) Sweep() {
	staged := ".*" + strings.Repeat("[0-9]", 10) // renameio's name is a dot, the file's name and a random int64
	for _, dir := range d.Dirs {
		inTop, _ := fs.Glob(os.DirFS(dir), staged) // which fails only for a bad pattern
		ofServices, _ := fs.Glob(os.DirFS(dir), "*/"+staged)
		for _, name := range append(inTop, ofServices...) {
			if err := os.Remove(filepath.Join(dir, name)); err != nil {
				d.Log.Warn("could not delete a temporary file", "err", err)
			}
		}
	}
}

func (d *Disk) remove(name string) error {
	return errors.Join(os.RemoveAll(d.Path(name)), os.RemoveAll(d.Path(name)+".sha256"))
}

// Files are the files of a cluster, as its leader keeps them.
type Files struct {
	*Disk
	Index *kv.Table[File]
}

// Put stores a file, if check takes it. With three masters, it is on two when Put returns.
func (fs Files) Put(ctx context.Context, name string, from io.Reader, check func(staged string) error) (File, error) {
	f, err := fs.write(name, from, func(staged string, _ File) error { return check(staged) })
	if err != nil {
		return f, err
	}
	err = fs.spread(ctx, f)
	if err == nil {
		return f, fs.Index.Put(name, f)
	}
	return f, errors.Join(err, fs.remove(name))
}

// Open returns a file whose checksum is right, from another master if need be.
func (fs Files) Open(ctx context.Context, name string) (*os.File, error) {
	f, ok := fs.Index.Get(name)
	if !ok {
		return nil, fmt.Errorf("the master has no file %s", name)
	}
	damage := fs.verify(f)
	if damage != nil && fs.Member == 0 {
		return nil, damage
	}
	if damage != nil {
		if err := fs.fetch(ctx, f); err != nil {
			return nil, fmt.Errorf("%w; no other master gave a good copy: %v", damage, err)
		}
	}
	return os.Open(fs.Path(name))
}

func (d *Disk) verify(f File) error {
	sum, err := d.checksum(f.Name)
	if err == nil && sum != f.SHA256 {
		err = fmt.Errorf("%s is damaged: its checksum is wrong", d.Path(f.Name))
	}
	return err
}

func (d *Disk) checksum(name string) (string, error) {
	file, err := os.Open(d.Path(name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// HasGrown reports whether a file is there, and larger than it was.
func (d *Disk) HasGrown(name string, size int64) bool {
	info, err := os.Stat(d.Path(name))
	return err == nil && info.Size() > size
}

// List adds a file that is on this master's disk to the index. Its checksum is that of the file beside it, if there is one.
func (fs Files) List(name string) (File, error) {
	info, err := os.Stat(fs.Path(name))
	if err != nil {
		return File{}, err
	}
	f := File{Name: name, Size: info.Size(), Stored: info.ModTime().UTC()}
	beside, _ := os.ReadFile(fs.Path(name) + ".sha256")
	if f.SHA256, _, _ = strings.Cut(string(beside), " "); len(f.SHA256) != 2*sha256.Size {
		if f.SHA256, err = fs.checksum(name); err != nil {
			return f, err
		}
	}
	return f, fs.Index.Put(name, f)
}

// Delete removes a file from every master.
func (fs Files) Delete(name string) error {
	if err := fs.Index.Delete(name); err != nil {
		return err
	}
	return fs.remove(name)
}
