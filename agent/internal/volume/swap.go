package volume

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/metacircular/mcp/subjects"
)

// The directories in a volume's root with which its data is replaced. A volume is a mount, so it cannot be renamed itself.
// Each step is a series of renames that can be cut anywhere and run again.
const (
	ourPrefix = ".mcp-"
	incoming  = ourPrefix + "incoming"
	// replacing has some of the old data, and replaced has all of it.
	replacing, replaced = ourPrefix + "replacing", ourPrefix + "replaced"
	trash               = ourPrefix + "trash"
)

func isOurs(name string) bool { return strings.HasPrefix(name, ourPrefix) }

func has(root *os.Root, name string) bool {
	_, err := root.Lstat(name)
	return err == nil
}

func ifThere(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// settle does one step on one volume.
func settle(r Root, op Op) error {
	root, err := r.open()
	if err != nil {
		return err
	}
	defer root.Close()
	remove := func(name string) func() error { return func() error { return removeAll(filepath.Join(r.Dir, name)) } }
	move := func(from, to string) func() error { return func() error { return moveAll(root, from, to) } }
	switch op.Kind {
	case subjects.WorkVacant:
		names, err := list(root, ".")
		if slices.ContainsFunc(names, func(name string) bool { return !isOurs(name) && name != "lost+found" }) {
			return fmt.Errorf("the volume %s %s", strings.ReplaceAll(r.Key, "@", "/"), subjects.Occupied)
		}
		return err
	case subjects.WorkSwap:
		if has(root, incoming) && !has(root, replaced) {
			err = inOrder(func() error { return root.MkdirAll(replacing, 0o700) }, move(".", replacing), func() error { return root.Rename(replacing, replaced) })
		}
		if err != nil || !has(root, incoming) {
			return err
		}
		return inOrder(move(incoming, "."), func() error { return carry(r, root, replaced, ".", op.Excludes) }, remove(incoming), flush)
	case subjects.WorkUndo:
		if has(root, replaced) {
			err = inOrder(func() error { return carry(r, root, ".", replaced, op.Excludes) }, func() error { return root.MkdirAll(trash, 0o700) },
				move(".", trash), func() error { return root.Rename(replaced, replacing) })
		}
		if err == nil && has(root, replacing) {
			err = inOrder(move(replacing, "."), func() error { return root.Remove(replacing) })
		}
		return cmp.Or(err, inOrder(remove(incoming), remove(trash), flush))
	case subjects.WorkCommit:
		return inOrder(remove(trash), func() error { return ifThere(root.Rename(replaced, trash)) }, remove(trash))
	}
	return remove(incoming)()
}

// moveAll gives one directory the entries, the owner and the mode of another.
func moveAll(root *os.Root, from, to string) error {
	info, err1 := root.Lstat(from)
	names, err2 := list(root, from)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	stat := info.Sys().(*syscall.Stat_t)
	err := cmp.Or(own(root, to, int(stat.Uid), int(stat.Gid)), root.Chmod(to, info.Mode()))
	for i := 0; i < len(names) && err == nil; i++ {
		if !isOurs(names[i]) {
			err = root.Rename(path.Join(from, names[i]), path.Join(to, names[i]))
		}
	}
	return err
}

// carry moves what a snapshot excludes, which a restore therefore has no business replacing.
func carry(r Root, root *os.Root, from, to string, excludes []string) error {
	if len(excludes) == 0 {
		return nil
	}
	return Root{r.Key, filepath.Join(r.Dir, from)}.walk(nil, func(_ *os.Root, name string, _ fs.FileInfo) error {
		if name == "." || !excluded(name, excludes) || has(root, path.Join(to, name)) {
			return nil
		}
		return cmp.Or(root.MkdirAll(path.Join(to, path.Dir(name)), 0o755), root.Rename(path.Join(from, name), path.Join(to, name)), fs.SkipDir)
	})
}
