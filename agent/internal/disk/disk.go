// Package disk writes the agent's files so that a power cut leaves the old
// content or the new, and so that a write that has returned survives one.
package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Write replaces a file, which only its owner can read.
func Write(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Staged in dir, the rename cannot cross file systems.
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer d.Close()
	return d.Sync()
}

// Sweep deletes what a crash in the middle of Write has left, in those folders of dir that match a pattern.
// Nothing may be writing there. What cannot be deleted is left for the next time.
func Sweep(dir string, patterns ...string) {
	staged := ".*" + strings.Repeat("[0-9]", 10) // renameio's name is a dot, the file's name and a random int64
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(dir), filepath.Join(pattern, staged)) // which fails only for a bad pattern
		for _, name := range names {
			os.Remove(filepath.Join(dir, name))
		}
	}
}

// Append adds to a file that Write has made. A power cut may leave only the start of what it adds.
func Append(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.Sync()
}

// WriteJSON replaces a file with a value.
func WriteJSON(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return Write(path, append(data, '\n'))
}

// ReadJSON reads what WriteJSON wrote.
func ReadJSON(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// ReadAll reads each NAME.json of a directory that valid accepts. It returns
// those beside an error for the rest, so that one damaged file costs one entry.
func ReadAll[T any](dir string, valid func(name string, v T) error) ([]T, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []T
	errs := []error{err}
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".json")
		if !ok {
			continue
		}
		var v T
		path := filepath.Join(dir, entry.Name())
		if err := ReadJSON(path, &v); err != nil {
			errs = append(errs, err)
			continue
		}
		if err := valid(name, v); err != nil {
			errs = append(errs, fmt.Errorf("%s is damaged: %w", path, err))
			continue
		}
		all = append(all, v)
	}
	return all, errors.Join(errs...)
}
