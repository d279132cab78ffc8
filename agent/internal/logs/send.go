package logs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// Send passes on the frames of a stream: the lines that are stored, in order of time, and then new ones if the request is to follow.
func (s *Service) Send(ctx context.Context, req subjects.LogsRequest, send func(kind string, data []byte) error) error {
	pattern, err := req.Pattern()
	if err != nil {
		return err
	}
	r := &reader{Service: s, filter: filter{req, pattern}, sendFrame: send, cursors: map[string]*cursor{}}
	if err := r.sendStored(ctx); err != nil {
		return err
	}
	if !req.Follow {
		return nil
	}
	if err := send(subjects.FrameLive, nil); err != nil {
		return err
	}
	return r.follow(ctx)
}

// A reader answers one request.
type reader struct {
	*Service
	filter
	sendFrame func(kind string, data []byte) error
	cursors   map[string]*cursor // by instance
	// failures are those of single logs, which do not keep the others from being sent.
	failures []error
}

// wantedSources is sources, for the request's component.
func (r *reader) wantedSources(ctx context.Context) ([]source, []keptFile, error) {
	isOther := func(component string) bool { return r.req.Component != "" && component != r.req.Component }
	live, removed, err := r.sources(ctx)
	live = slices.DeleteFunc(live, func(s source) bool { return isOther(s.component) })
	removed = slices.DeleteFunc(removed, func(f keptFile) bool { return isOther(f.component) })
	return live, removed, err
}

func (r *reader) sendStored(ctx context.Context) error {
	live, removed, err := r.wantedSources(ctx)
	if err != nil {
		return err
	}
	for _, f := range removed {
		r.cursors[f.id] = &cursor{ended: true}
	}
	var logs []iter.Seq[subjects.LogLine]
	for _, chain := range chainsOf(slices.DeleteFunc(removed, func(f keptFile) bool { return !r.mayWantFrom(f) })) {
		logs = append(logs, r.sequence(chain[0].component, func(emit emitter) error { return r.readChain(ctx, chain, emit) }))
	}
	for _, s := range live {
		c := new(cursor)
		r.cursors[s.id] = c
		logs = append(logs, r.sequence(s.component, func(emit emitter) error { return r.readStored(ctx, s, c, emit) }))
	}
	for line := range subjects.MergeLogs(logs) {
		if err := r.send(line); err != nil {
			return err
		}
	}
	return errors.Join(r.failures...)
}

// chainsOf takes files in order of time, and groups those of a component that do not overlap.
// The files of a chain are read one after another, so that only a few are ever open.
func chainsOf(files []keptFile) (chains [][]keptFile) {
	for _, f := range files {
		i := slices.IndexFunc(chains, func(chain []keptFile) bool {
			end := chain[len(chain)-1]
			return end.component == f.component && !end.last.After(f.first)
		})
		if i < 0 {
			i, chains = len(chains), append(chains, nil)
		}
		chains[i] = append(chains[i], f)
	}
	return chains
}

func (r *reader) sequence(component string, read func(emitter) error) iter.Seq[subjects.LogLine] {
	return func(yield func(subjects.LogLine) bool) {
		wanted := true
		err := read(func(line runtime.Line) error {
			wanted = wanted && yield(logLine(component, line))
			if !wanted {
				return bus.ErrStreamClosed
			}
			return nil
		})
		r.failures = append(r.failures, err)
	}
}

// readChain reads only as many files as a tail needs, from the last.
func (r *reader) readChain(ctx context.Context, chain []keptFile, emit emitter) error {
	if r.req.Tail < 0 {
		for _, f := range chain {
			if err := r.readFile(ctx, f, emit); err != nil {
				return err
			}
		}
		return nil
	}
	var tails []*runtime.Tail
	for i, missing := len(chain)-1, r.req.Tail; i >= 0 && missing > 0; i-- {
		tail := &runtime.Tail{Length: missing}
		if err := r.readFile(ctx, chain[i], tail.Add); err != nil {
			return err
		}
		tails, missing = append(tails, tail), missing-tail.Count()
	}
	for _, tail := range slices.Backward(tails) {
		if err := tail.Emit(emit); err != nil {
			return err
		}
	}
	return nil
}

// readFile passes over the rest of a damaged file, and says so in its place.
func (r *reader) readFile(ctx context.Context, f keptFile, emit emitter) error {
	err := r.keptSource(f).read(ctx, runtime.LogQuery{Tail: -1, Since: r.req.Since}, r.apply(emit))
	if errors.Is(err, errDamaged) {
		return emit(runtime.Line{Time: f.last, Stderr: true, Text: []byte("[mcp: " + err.Error() + "]")})
	}
	return err
}

// readStored reads what an instance has printed so far, and leaves the cursor after it.
func (r *reader) readStored(ctx context.Context, s source, c *cursor, emit emitter) error {
	query := runtime.LogQuery{Tail: r.req.Tail, Since: r.req.Since}
	if query.Tail < 0 || !r.req.Follow && !r.req.IsFiltered() {
		return s.read(ctx, query, c.passing(r.apply(emit)))
	}
	if !r.req.IsFiltered() {
		from, err := r.startOfTail(ctx, s)
		if err != nil {
			return err
		}
		query.Since = r.since(from)
	}
	query.Tail = -1
	last := runtime.Tail{Length: r.req.Tail}
	if err := s.read(ctx, query, c.passing(r.apply(last.Add))); err != nil {
		return err
	}
	return last.Emit(emit)
}

// startOfTail returns the time of the line before the tail. A cursor must pass all lines that have the same time as the first.
func (r *reader) startOfTail(ctx context.Context, s source) (from time.Time, err error) {
	err = s.read(ctx, runtime.LogQuery{Tail: r.req.Tail + 1, Since: r.req.Since}, func(line runtime.Line) error {
		from = cmp.Or(from, line.Time)
		return nil
	})
	return from, err
}

// since returns where to ask from to get the lines at t, which an engine may round.
func (r *reader) since(t time.Time) time.Time {
	t = t.Add(-time.Second)
	if t.Before(r.req.Since) {
		return r.req.Since
	}
	return t
}

func logLine(component string, line runtime.Line) subjects.LogLine {
	return subjects.LogLine{
		Time: line.Time, Component: component, Revision: line.Revision, Stderr: line.Stderr, Text: line.Text, Partial: line.Partial,
	}
}

func (r *reader) send(line subjects.LogLine) error {
	data, _ := json.Marshal(line)
	return r.sendFrame(subjects.FrameData, data)
}
