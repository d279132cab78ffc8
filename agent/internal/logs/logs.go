// Package logs keeps a service's logs on its node, and sends them over a stream, merged by time and with its secrets hidden.
//
// A runtime has the log of an instance for as long as the instance is there. Just before it is removed, Keep copies
// that log to a file. So the agent reads no output while a service runs, however much there is, unless someone asks for it.
package logs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/secrets"
)

const (
	endTimeout  = 5 * time.Second
	keepTimeout = time.Minute
)

// Limits bound the logs that are kept of removed instances.
type Limits struct {
	// MaxSize is for each component, in bytes on disk.
	MaxSize int64
	// MaxAge counts from the instance's removal.
	MaxAge time.Duration
}

// A Service is where the logs of one service come from.
type Service struct {
	Name string
	// Dir is the service's own folder.
	Dir string
	Limits
	Runtimes []runtime.Runtime
	Secrets  secrets.Store
	// Changes says whether the service has left the node, and returns a channel that is closed at its next report.
	Changes func() (gone bool, changed <-chan struct{})
	Log     *slog.Logger

	changing sync.Mutex // held while files are written or deleted
	hasKept  atomic.Bool

	periodsMu sync.Mutex
	periods   periods // nil until they have been read
}

// End returns the last lines of an instance's log, or as many as can be read.
func (s *Service) End(ctx context.Context, rt runtime.Runtime, id string, length int) (lines []string) {
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	err := rt.Logs(ctx, id, runtime.LogQuery{Tail: length}, s.Secrets.Mask().Lines(func(line runtime.Line) error {
		lines = append(lines, string(line.Text))
		return nil
	}))
	if err != nil {
		s.Log.Debug("could not read the end of a log", "service", s.Name, "err", err)
	}
	return lines[max(len(lines)-length, 0):]
}

// Keep copies the log of an instance that is about to be removed. It can be repeated.
func (s *Service) Keep(ctx context.Context, rt runtime.Runtime, inst runtime.Instance) error {
	if !hasLog(inst) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, keepTimeout)
	defer cancel()
	s.changing.Lock()
	defer s.changing.Unlock()
	err := s.write(inst, func(emit emitter) error {
		return s.readInstance(ctx, rt, inst, runtime.LogQuery{Tail: -1}, emit)
	})
	if errors.Is(err, runtime.ErrNotFound) {
		return nil
	}
	return errors.Join(err, s.trim(time.Now()))
}

// HasKept reports whether there are logs of removed instances, as of the last Keep, Expire or Purge.
func (s *Service) HasKept() bool { return s.hasKept.Load() }

// HasKeptOf reports whether there are any of one component.
func (s *Service) HasKeptOf(component string) bool {
	files, _ := s.files() // a folder that cannot be read has none to give
	return slices.ContainsFunc(files, func(f keptFile) bool { return f.component == component })
}

func hasLog(inst runtime.Instance) bool {
	return !inst.Started.IsZero() && (inst.Run == nil || !inst.Run.Attached)
}

// An emitter takes one line of a log after another.
type emitter = func(runtime.Line) error

// A source is the log of one instance.
type source struct {
	// id is the same before and after the instance's removal.
	id, component string
	started       time.Time
	running       bool
	read          func(context.Context, runtime.LogQuery, emitter) error
}

// sources returns the logs of the instances that are there, oldest first, and the files of those that are not.
func (s *Service) sources(ctx context.Context) (live []source, removed []keptFile, err error) {
	for _, rt := range s.Runtimes {
		instances, err := rt.List(ctx, s.Name)
		if err != nil {
			return nil, nil, err
		}
		for _, inst := range instances {
			if hasLog(inst) {
				live = append(live, s.liveSource(rt, inst))
			}
		}
	}
	slices.SortStableFunc(live, func(a, b source) int { return a.started.Compare(b.started) })
	// A log is kept before its instance is removed, so in this order none is missed.
	files, err := s.files()
	return live, slices.DeleteFunc(files, func(f keptFile) bool {
		return slices.ContainsFunc(live, func(other source) bool { return other.id == f.id })
	}), err
}

// liveSource turns to the kept file if the instance is removed before it is read.
func (s *Service) liveSource(rt runtime.Runtime, inst runtime.Instance) source {
	id := logID(inst)
	read := func(ctx context.Context, q runtime.LogQuery, emit emitter) error {
		err := s.readInstance(ctx, rt, inst, q, emit)
		if !errors.Is(err, runtime.ErrNotFound) {
			return err
		}
		files, err := s.files()
		if i := slices.IndexFunc(files, func(f keptFile) bool { return f.id == id }); i >= 0 {
			return s.keptSource(files[i]).read(ctx, q, emit)
		}
		return err
	}
	return source{id: id, component: inst.Component, started: inst.Started, running: inst.Running, read: read}
}

// logID tells an instance from all others that the service has had, and is safe in a file's name.
func logID(inst runtime.Instance) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, inst.ID, " ", inst.Created.UnixNano())))
}

// keptSource hides secrets again, since a value that was printed may have become a secret since.
func (s *Service) keptSource(f keptFile) source {
	read := func(ctx context.Context, q runtime.LogQuery, emit emitter) error {
		return f.read(ctx, q, s.Secrets.Mask().Lines(emit))
	}
	return source{id: f.id, component: f.component, read: read}
}

// readInstance hides the secrets in an instance's lines, and gives each its revision.
func (s *Service) readInstance(ctx context.Context, rt runtime.Runtime, inst runtime.Instance, q runtime.LogQuery, emit emitter) error {
	return rt.Logs(ctx, inst.ID, q, s.Secrets.Mask().Lines(func(line runtime.Line) error {
		line.Revision = s.knownPeriods().revisionOf(inst, line.Time)
		return emit(line)
	}))
}
