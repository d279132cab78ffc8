package logs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
)

const (
	// maxFiles bounds the logs that are kept of one component, such as a job that runs each minute.
	maxFiles = 1000
	// A log is written as stagedFile, and one that is too large is copied to shortenedFile.
	stagedFile, shortenedFile = "staged", "shortened"
)

// files returns the kept logs in order of time, with only the latest copy of each.
func (s *Service) files() ([]keptFile, error) {
	files, err := s.allFiles()
	latest := map[string]string{}
	for _, f := range files {
		latest[f.id] = f.path
	}
	files = slices.DeleteFunc(files, func(f keptFile) bool { return latest[f.id] != f.path })
	slices.SortStableFunc(files, func(a, b keptFile) int { return cmp.Or(a.first.Compare(b.first), a.last.Compare(b.last)) })
	return files, err
}

// allFiles returns them in the order in which they were written.
func (s *Service) allFiles() (files []keptFile, _ error) {
	entries, err := os.ReadDir(s.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if f, ok := describeFile(s.Dir, entry); ok {
			files = append(files, f)
		}
	}
	slices.SortStableFunc(files, func(a, b keptFile) int { return a.kept.Compare(b.kept) })
	return files, nil
}

// write stores an instance's lines, or as many of the last as fit MaxSize. If read fails, what it gave is stored.
func (s *Service) write(inst runtime.Instance, read func(emitter) error) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	defer s.dropStaged()
	f, lines, readErr := stage(filepath.Join(s.Dir, stagedFile), read)
	for lines > 0 && f.size > s.MaxSize {
		var err error
		if f, lines, err = s.shorten(f, lines); err != nil {
			return err
		}
	}
	if lines == 0 {
		return readErr
	}
	f.component, f.id = inst.Component, logID(inst)
	if err := os.Rename(f.path, filepath.Join(s.Dir, f.name())); err != nil {
		return err
	}
	return readErr
}

// shorten drops the start of a staged file, so that it comes to about nine tenths of MaxSize.
func (s *Service) shorten(f keptFile, lines int) (keptFile, int, error) {
	skip := lines - int(0.9*float64(lines)*float64(s.MaxSize)/float64(f.size))
	short, left, err := stage(filepath.Join(s.Dir, shortenedFile), func(emit emitter) error {
		return f.each(func(line runtime.Line) error {
			if skip > 0 {
				skip--
				return nil
			}
			return emit(line)
		})
	})
	if err != nil {
		return f, 0, err
	}
	err = os.Rename(short.path, f.path)
	short.path = f.path
	return short, left, err
}

// dropStaged leaves a file that cannot be removed for the next time.
func (s *Service) dropStaged() {
	os.Remove(filepath.Join(s.Dir, stagedFile))
	os.Remove(filepath.Join(s.Dir, shortenedFile))
}

// Expire deletes the logs that are beyond the limits, and what a crash left half written.
func (s *Service) Expire(now time.Time) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.dropStaged()
	return s.trim(now)
}

// Purge deletes all that is kept of a service that has no instances.
func (s *Service) Purge() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.periodsMu.Lock()
	defer s.periodsMu.Unlock()
	if err := os.RemoveAll(s.Dir); err != nil {
		return err
	}
	s.periods = nil
	s.hasKept.Store(false)
	return nil
}

// trim is called with changing locked.
func (s *Service) trim(now time.Time) error {
	files, err := s.allFiles()
	if err != nil {
		return err
	}
	doomed := s.surplus(files, now)
	s.hasKept.Store(len(files) > len(doomed))
	for _, f := range doomed {
		if err := os.Remove(f.path); err != nil {
			return err
		}
	}
	return nil
}

// surplus returns the files that must go, of some in the order in which they were written.
// Each component has its own share, so that a chatty one cannot push out the log of a quiet one.
func (l Limits) surplus(files []keptFile, now time.Time) (doomed []keptFile) {
	sizes, counts, seen := map[string]int64{}, map[string]int{}, map[string]bool{}
	for _, f := range slices.Backward(files) {
		if seen[f.id] { // an earlier copy, from before a crash
			doomed = append(doomed, f)
			continue
		}
		seen[f.id] = true
		sizes[f.component] += f.size
		counts[f.component]++
		if sizes[f.component] > l.MaxSize || counts[f.component] > maxFiles || now.Sub(f.kept) > l.MaxAge {
			doomed = append(doomed, f)
		}
	}
	return doomed
}
