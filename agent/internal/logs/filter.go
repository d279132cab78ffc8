package logs

import (
	"regexp"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
)

// longestSearched is how much of a line that never ends is searched as one.
const longestSearched = 4 << 20

// A filter selects lines by all of a request that a runtime cannot select by.
// It sees them with their secrets hidden, so that no search can spell one out.
type filter struct {
	req     subjects.LogsRequest
	pattern *regexp.Regexp // nil for any
}

// apply passes on those of one instance's lines that are wanted. A line in parts is judged whole.
func (f filter) apply(emit emitter) emitter {
	if !f.req.IsFiltered() {
		return emit
	}
	type begun struct {
		parts []runtime.Line
		text  []byte
	}
	byStream := map[bool]*begun{false: {}, true: {}}
	return func(line runtime.Line) error {
		b := byStream[line.Stderr]
		b.parts, b.text = append(b.parts, line), append(b.text, line.Text...)
		if line.Partial && len(b.text) < longestSearched {
			return nil
		}
		parts, wanted := b.parts, f.wants(b.parts[0], b.text)
		b.parts, b.text = nil, b.text[:0]
		if !wanted {
			return nil
		}
		for _, part := range parts {
			if err := emit(part); err != nil {
				return err
			}
		}
		return nil
	}
}

func (f filter) wants(line runtime.Line, text []byte) bool {
	switch {
	case !f.req.Until.IsZero() && line.Time.After(f.req.Until):
		return false
	case f.req.Revision != 0 && line.Revision != f.req.Revision:
		return false
	}
	return f.pattern == nil || f.pattern.Match(text)
}

// mayWantFrom reports whether a file has lines of the time that is asked for.
func (f filter) mayWantFrom(file keptFile) bool {
	return !file.last.Before(f.req.Since) && (f.req.Until.IsZero() || !file.first.After(f.req.Until))
}
