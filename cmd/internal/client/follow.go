package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/subjects"
)

const (
	// whereInterval spaces the questions about which nodes a followed service is on.
	whereInterval = time.Second
	// clockMargin is how far a node's clock may be behind without the loss of its first lines.
	clockMargin = time.Minute
)

// Follow, after Stored, passes on new lines, from a goroutine for each node, until the service is undeployed.
// It goes with the service to other nodes, and waits for a node that is lost, which it tells to lost.
func (l *Logs) Follow(ctx context.Context, each func(subjects.LogLine), lost func(error)) error {
	ctx, cancel := context.WithCancel(ctx)
	f := &follower{Logs: l, each: each, ended: make(chan *nodeLog), reached: map[string]logPlace{}}
	defer f.reading.Wait()
	defer l.Close()
	defer cancel()
	for _, n := range l.nodes {
		f.begin(ctx, n)
	}
	looks := time.NewTicker(whereInterval)
	defer looks.Stop()
	var failures []error
	for deployed := true; deployed || len(f.open) > 0; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case n := <-f.ended:
			f.end(n)
			failure := n.failure()
			if l.master == nil {
				failures = append(failures, failure)
			} else if failure != nil {
				lost(failure)
			}
		case <-looks.C:
			var err error
			if deployed, err = f.join(ctx); err != nil {
				return err
			}
		}
	}
	return errors.Join(failures...)
}

type follower struct {
	*Logs
	each    func(subjects.LogLine)
	reading sync.WaitGroup
	ended   chan *nodeLog
	// open are the nodes that have a stream now, and reached is how far each node's earlier streams came.
	open    []string
	reached map[string]logPlace
}

func (f *follower) begin(ctx context.Context, n *nodeLog) {
	f.open = append(f.open, n.node)
	f.reading.Go(func() {
		for n.err == nil {
			for line := range n.lines {
				f.each(line)
			}
		}
		select {
		case f.ended <- n:
		case <-ctx.Done():
		}
	})
}

func (f *follower) end(n *nodeLog) {
	n.Close()
	f.open = slices.DeleteFunc(f.open, func(node string) bool { return node == n.node })
	f.nodes = slices.DeleteFunc(f.nodes, func(other *nodeLog) bool { return other == n })
	f.reached[n.node] = n.reached
	if n.reached.time.IsZero() { // or the next stream would bring what the tail left out
		f.reached[n.node] = logPlace{time: f.opened}
	}
}

// join opens a stream on each node that should have one, and reports whether more may come.
func (f *follower) join(ctx context.Context) (deployed bool, _ error) {
	if f.master == nil {
		return false, nil
	}
	where, err := Call(ctx, f.master, subjects.LogsWhere, subjects.ServiceRequest{Service: f.req.Service})
	switch code := subjects.CodeOf(err); {
	case code == subjects.CodeNotFound: // it was purged
		return false, nil
	case code == subjects.CodeUnsupported: // the first release cannot tell
		f.master = nil
		return false, nil
	case code == subjects.CodeUnreachable && !f.master.IsClosed(): // another of three masters may take over
		return true, nil
	case err != nil:
		return false, err
	}
	isOther := func(node string) bool { return f.req.Node != "" && node != f.req.Node }
	running := slices.DeleteFunc(where.Running, isOther)
	// The service may have come to a node and left it again since the last look.
	missed := slices.DeleteFunc(where.Former, func(node string) bool {
		_, wasRead := f.reached[node]
		return wasRead || isOther(node)
	})
	for _, node := range slices.Concat(missed, running) {
		if !slices.Contains(f.open, node) {
			f.reopen(ctx, node)
		}
	}
	return len(running) > 0, nil
}

// reopen leaves a node that does not answer for the next look.
func (f *follower) reopen(ctx context.Context, node string) {
	req, from := f.req, f.reached[node]
	req.Node, req.Tail, req.Since = node, -1, from.time
	if from.time.IsZero() {
		req.Since = f.opened.Add(-clockMargin)
	}
	if req.Since.Before(f.req.Since) {
		req.Since = f.req.Since
	}
	_, streams, err := Open(ctx, f.master, subjects.Logs, &req, &req.StreamRequest)
	if err != nil {
		return
	}
	n := newNodeLog(streams[0], node)
	n.reached, n.repeats = from, from
	f.nodes = append(f.nodes, n)
	f.begin(ctx, n)
}
