package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// maxLogLine bounds the memory for a line that never ends. A longer one is passed on in parts.
const maxLogLine = 4 << 20

// Logs are a service's lines, from each of its nodes.
type Logs struct {
	// Warnings are about the nodes that are missing.
	Warnings []string

	req    subjects.LogsRequest
	master *Client // nil with --direct
	opened time.Time
	nodes  []*nodeLog
}

// OpenLogs asks on each connection.
func OpenLogs(ctx context.Context, req subjects.LogsRequest, clients ...*Client) (*Logs, error) {
	logs := &Logs{req: req, opened: time.Now()}
	if clients[0].Node == "" {
		logs.master = clients[0]
	}
	for _, c := range clients {
		opened, streams, err := Open(ctx, c, subjects.Logs, &req, &req.StreamRequest)
		if err != nil {
			logs.Close()
			return nil, err
		}
		logs.Warnings = append(logs.Warnings, opened.Warnings...)
		for i, s := range streams {
			logs.nodes = append(logs.nodes, newNodeLog(s, opened.Nodes[i]))
		}
	}
	return logs, nil
}

// Nodes counts the nodes that send.
func (l *Logs) Nodes() int { return len(l.nodes) }

// Stored yields the lines from before the request, in order of time.
func (l *Logs) Stored() iter.Seq[subjects.LogLine] {
	var stored []iter.Seq[subjects.LogLine]
	for _, n := range l.nodes {
		stored = append(stored, n.lines)
	}
	return last(subjects.MergeLogs(stored), l.req.Tail)
}

// Err returns why the stored lines of some nodes have not all come.
func (l *Logs) Err() error {
	var errs []error
	for _, n := range l.nodes {
		errs = append(errs, n.failure())
	}
	return errors.Join(errs...)
}

// Close ends the streams.
func (l *Logs) Close() {
	for _, n := range l.nodes {
		n.Close()
	}
}

// A nodeLog is the stream of one node's lines.
type nodeLog struct {
	*bus.Stream
	node string
	err  error
	// begun has the lines of which only some parts have come.
	begun map[logSource]subjects.LogLine
	// reached is how far the log has been read, and repeats what the stream begins with that an earlier one gave.
	reached, repeats logPlace
}

func newNodeLog(s *bus.Stream, node string) *nodeLog {
	return &nodeLog{Stream: s, node: node, begun: map[logSource]subjects.LogLine{}}
}

func (l *nodeLog) failure() error {
	if l.err == nil || errors.Is(l.err, io.EOF) {
		return nil
	}
	return fmt.Errorf("the log from %s: %w", l.node, l.err)
}

// A logPlace is after so many of the lines that have one time.
type logPlace struct {
	time  time.Time
	lines int
}

// isNew notes a line, unless it has been passed on already.
func (l *nodeLog) isNew(line subjects.LogLine) bool {
	if line.Time.Equal(l.repeats.time) && l.repeats.lines > 0 {
		l.repeats.lines--
		return false
	}
	if line.Time.After(l.reached.time) {
		l.reached = logPlace{time: line.Time}
	}
	if line.Time.Equal(l.reached.time) {
		l.reached.lines++
	}
	return true
}

type logSource struct {
	component string
	stderr    bool
}

// join returns a line once its last part has come, or it has grown too long to keep.
func (l *nodeLog) join(part subjects.LogLine) (line subjects.LogLine, ready bool) {
	source := logSource{part.Component, part.Stderr}
	part.Text = append(l.begun[source].Text, part.Text...)
	if part.Partial && len(part.Text) < maxLogLine {
		l.begun[source] = part
		return line, false
	}
	delete(l.begun, source)
	return part, true
}

// lines yields until the stored lines end, or the stream does.
func (l *nodeLog) lines(yield func(subjects.LogLine) bool) {
	for l.err == nil {
		var frame bus.Frame
		frame, l.err = l.Next()
		if frame.Kind == subjects.FrameLive {
			return
		}
		if frame.Kind != subjects.FrameData {
			continue
		}
		var line subjects.LogLine
		if err := json.Unmarshal(frame.Data, &line); err != nil {
			continue
		}
		line.Node = l.node
		line, ready := l.join(line)
		if ready && l.isNew(line) && !yield(line) {
			return
		}
	}
	for source, line := range l.begun { // the log ends in the middle of these
		delete(l.begun, source)
		if !yield(line) {
			return
		}
	}
}

// last returns the last n of a sequence, or all of it if n is negative.
func last[T any](all iter.Seq[T], n int) iter.Seq[T] {
	if n < 0 {
		return all
	}
	var kept []T
	for v := range all {
		kept = append(kept, v)
		kept = kept[max(len(kept)-n, 0):]
	}
	return slices.Values(kept)
}
