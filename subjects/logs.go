package subjects

import (
	"iter"
	"regexp"
	"slices"
	"time"
)

var (
	// Logs opens a stream from each node that runs a service, or has logs of it. Its data frames are LogLines.
	Logs = Call[LogsRequest, Opened]{Scope: ScopeAPI, Verb: "logs"}
	// LogsWhere says which nodes those are, so that a reader can follow a service that moves.
	LogsWhere = Call[ServiceRequest, LogNodes]{Scope: ScopeAPI, Verb: "logs.where", ReadOnly: true}

	// ServiceLogs is a node's part of logs. A stream that follows ends once the service has left the node.
	ServiceLogs = Call[LogsRequest, Empty]{Scope: ScopeNode, Verb: "service.logs"}
	// LogsPurge deletes the logs that a node keeps of an undeployed service.
	LogsPurge = Call[ServiceRequest, Empty]{Scope: ScopeNode, Verb: "logs.purge"}
)

// A LogsRequest selects lines.
type LogsRequest struct {
	StreamRequest
	// Tail is how many of the last selected lines of each instance to send, at most; negative for all.
	Tail   int       `json:"tail"`
	Since  time.Time `json:"since,omitzero"`
	Follow bool      `json:"follow,omitempty"`
	Until  time.Time `json:"until,omitzero"`
	// Revision selects what was printed for one revision.
	Revision int `json:"revision,omitempty"`
	// Grep is a regular expression in Go's syntax, which a line must match somewhere.
	Grep string `json:"grep,omitempty"`
}

// maxGrep bounds the work for each line.
const maxGrep = 1000

// IsFiltered reports whether the request has Until, Revision or Grep.
func (r LogsRequest) IsFiltered() bool { return !r.Until.IsZero() || r.Revision != 0 || r.Grep != "" }

// Pattern compiles Grep. It is nil if there is none.
func (r LogsRequest) Pattern() (*regexp.Regexp, error) {
	if r.Grep == "" {
		return nil, nil
	}
	if len(r.Grep) > maxGrep {
		return nil, Errorf(CodeInvalid, "the pattern is longer than the limit of %d bytes", maxGrep)
	}
	pattern, err := regexp.Compile(r.Grep)
	if err != nil {
		return nil, Errorf(CodeInvalid, `%v; to find a character such as ( or [ itself, put a \ before it`, err)
	}
	return pattern, nil
}

// LogNodes are those that have logs of a service.
type LogNodes struct {
	// Running are the nodes that run it or are about to, and Former those that only keep logs of it.
	Running []string `json:"running,omitempty"`
	Former  []string `json:"former,omitempty"`
}

// A LogLine is one line of output without its ending. One longer than 64 KiB comes in parts.
type LogLine struct {
	Time time.Time `json:"time"`
	// Revision is the one that the instance ran for when it printed the line, if the node knows.
	Revision  int    `json:"revision,omitempty"`
	Component string `json:"component"`
	// Node is filled in by the reader, who knows which stream it came on.
	Node   string `json:"node,omitempty"`
	Stderr bool   `json:"stderr,omitempty"`
	Text   []byte `json:"text"`
	// Partial says that the line goes on in the component's next one of the same stream.
	Partial bool `json:"partial,omitempty"`
}

// MergeLogs puts the lines of sources that are each in order into one order of time.
func MergeLogs(sources []iter.Seq[LogLine]) iter.Seq[LogLine] {
	return func(yield func(LogLine) bool) {
		type head struct {
			line LogLine
			next func() (LogLine, bool)
		}
		var heads []head
		for _, source := range sources {
			next, stop := iter.Pull(source)
			defer stop()
			if line, ok := next(); ok {
				heads = append(heads, head{line, next})
			}
		}
		for len(heads) > 0 {
			first := 0
			for i, h := range heads {
				if h.line.Time.Before(heads[first].line.Time) {
					first = i
				}
			}
			ok := yield(heads[first].line)
			if !ok {
				return
			}
			heads[first].line, ok = heads[first].next()
			if !ok {
				heads = slices.Delete(heads, first, first+1)
			}
		}
	}
}
