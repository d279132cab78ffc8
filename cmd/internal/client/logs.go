package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// Logs are a service's lines, from each of its nodes.
type Logs struct {
	// Warnings are about the nodes that are missing.
	Warnings []string

	req   subjects.LogsRequest
	nodes []*nodeLog
}

// OpenLogs asks on each connection.
func OpenLogs(ctx context.Context, req subjects.LogsRequest, clients ...*Client) (*Logs, error) {
	logs := &Logs{req: req}
	for _, c := range clients {
		opened, streams, err := Open(ctx, c, subjects.Logs, &req, &req.StreamRequest)
		if err != nil {
			logs.Close()
			return nil, err
		}
		logs.Warnings = append(logs.Warnings, opened.Warnings...)
		for i, s := range streams {
			logs.nodes = append(logs.nodes, &nodeLog{Stream: s, node: opened.Nodes[i]})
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

// Follow, after Stored, passes on new lines, from a goroutine for each node, until all the streams end.
func (l *Logs) Follow(each func(subjects.LogLine)) error {
	errs := make([]error, len(l.nodes))
	var following sync.WaitGroup
	for i, n := range l.nodes {
		following.Go(func() {
			for line := range n.lines {
				each(line)
			}
			if !errors.Is(n.err, io.EOF) {
				errs[i] = fmt.Errorf("the log from %s: %w", n.node, n.err)
			}
		})
	}
	following.Wait()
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
}

// lines yields until the stored lines end, or the stream does.
func (l *nodeLog) lines(yield func(subjects.LogLine) bool) {
	for l.err == nil {
		var frame bus.Frame
		if frame, l.err = l.Next(); frame.Kind == subjects.FrameLive {
			return
		}
		var line subjects.LogLine
		if frame.Kind == subjects.FrameData && json.Unmarshal(frame.Data, &line) == nil {
			if line.Node = l.node; !yield(line) {
				return
			}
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
