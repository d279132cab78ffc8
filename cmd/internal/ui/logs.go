package ui

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

const (
	// A log starts with firstLines. A tail keeps keptLines, and a search finds as many, each cut to lineWidth.
	firstLines, keptLines, lineWidth = 200, 500, 2000
	// A tail is followed until nobody has read it for tailIdle. One that has ended is opened again after tailRetry.
	tailIdle, tailRetry = 15 * time.Second, 3 * time.Second
	maxTails            = 64
)

// A logLine is what a page shows of one.
type logLine struct {
	Time      time.Time `json:"time"`
	Component string    `json:"component"`
	Node      string    `json:"node"`
	Revision  int       `json:"revision,omitempty"`
	Text      string    `json:"text"`
}

func shown(line subjects.LogLine) logLine {
	return logLine{line.Time, line.Component, line.Node, line.Revision, fmt.Sprintf("%.*s", lineWidth, line.Text)}
}

// searchLog has the nodes look for some text in all that they keep.
func searchLog(r *http.Request, c *client.Client, send func(any)) error {
	req := subjects.LogsRequest{Tail: keptLines, Grep: "(?i)" + regexp.QuoteMeta(r.FormValue("text"))}
	req.Service = r.PathValue("name")
	logs, err := client.OpenLogs(r.Context(), req, c)
	if err != nil {
		return err
	}
	defer logs.Close()
	lines := []logLine{}
	for line := range logs.Stored() {
		lines = append(lines, shown(line))
	}
	send(map[string]any{"lines": lines, "problem": strings.Join(logs.Warnings, "; ")})
	return logs.Err()
}

// tails follow the logs that pages show. A page asks for what is new each second, and so keeps no connection of the browser's busy.
type tails struct {
	mu   sync.Mutex
	open map[[2]string]*tail // by user and service
}

type tail struct {
	// id tells a page that the lines have been counted anew.
	id string
	// ready is closed once the stored lines have come.
	ready chan struct{}
	idle  *time.Timer

	mu      sync.Mutex
	lines   []logLine
	count   int // of all that have come
	failure error
}

// read sends the lines after so many of a tail with an id, or else all that the current one has.
func (ts *tails) read(r *http.Request, c *client.Client, send func(any)) error {
	t, err := ts.get(r.Context(), c, r.PathValue("name"))
	if err != nil {
		return err
	}
	select {
	case <-t.ready:
	case <-r.Context().Done():
		return r.Context().Err()
	}
	after, _ := strconv.Atoi(r.FormValue("after")) // with none, it starts at the first
	if r.FormValue("id") != t.id {
		after = 0
	}
	t.mu.Lock()
	fresh := slices.Clone(t.lines[len(t.lines)-min(max(t.count-after, 0), len(t.lines)):])
	reply, failure := map[string]any{"id": t.id, "count": t.count, "lines": fresh}, t.failure
	t.mu.Unlock()
	if failure == nil {
		send(reply)
	}
	return failure
}

func (ts *tails) get(ctx context.Context, c *client.Client, service string) (*tail, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	key := [2]string{c.User, service}
	if t := ts.open[key]; t != nil {
		t.idle.Reset(tailIdle)
		return t, nil
	}
	if len(ts.open) >= maxTails {
		return nil, subjects.Errorf(subjects.CodeRefused, "%d logs are being followed already", maxTails)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t := &tail{id: rand.Text(), ready: make(chan struct{}), idle: time.AfterFunc(tailIdle, cancel)}
	if ts.open == nil {
		ts.open = map[[2]string]*tail{}
	}
	ts.open[key] = t
	go func() {
		defer cancel()
		t.follow(ctx, c, service)
		select {
		case <-ctx.Done():
		case <-time.After(tailRetry):
		}
		ts.mu.Lock()
		defer ts.mu.Unlock()
		delete(ts.open, key)
	}()
	return t, nil
}

func (t *tail) follow(ctx context.Context, c *client.Client, service string) {
	req := subjects.LogsRequest{Tail: firstLines, Follow: true}
	req.Service = service
	logs, err := client.OpenLogs(ctx, req, c)
	if err != nil {
		t.fail(err)
		close(t.ready)
		return
	}
	for line := range logs.Stored() {
		t.add(line)
	}
	close(t.ready)
	err = logs.Follow(ctx, t.add, func(error) {}) // the page knows which nodes do not answer
	if ctx.Err() == nil {
		t.fail(err)
	}
}

func (t *tail) add(line subjects.LogLine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines[max(len(t.lines)-keptLines+1, 0):], shown(line))
	t.count++
}

func (t *tail) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failure = err
}
