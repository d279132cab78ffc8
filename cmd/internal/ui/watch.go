package ui

import (
	"context"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/doctor"
	"github.com/metacircular/mcp/subjects"
)

const (
	// The fleet is read again after each event, but not twice within readGap, and for the nodes' load every heartbeat.
	readGap = 200 * time.Millisecond
	// timeline is how many events a page starts with.
	timeline = 500
)

// watch sends each part of the fleet whenever it changes, and each event, until the master or the page is lost.
// It is a browser's one stream, and sends something with each heartbeat, so that a page can tell silence from calm.
func watch(r *http.Request, c *client.Client, send func(any)) error {
	ctx, cancel := context.WithCancelCause(r.Context())
	news := make(chan struct{}, 1)
	var following sync.WaitGroup
	following.Go(func() { cancel(follow(ctx, c, send, news)) })
	cancel(refresh(ctx, c, send, news))
	following.Wait()
	return context.Cause(ctx)
}

func follow(ctx context.Context, c *client.Client, send func(any), news chan<- struct{}) error {
	for req := (subjects.EventsRequest{Last: timeline}); ; {
		page, err := client.Call(ctx, c, subjects.Events, req)
		if err != nil {
			return err
		}
		send(map[string]any{"events": page.Items})
		select {
		case news <- struct{}{}:
		default:
		}
		req = subjects.EventsRequest{After: page.Next, Wait: true}
	}
}

func refresh(ctx context.Context, c *client.Client, send func(any), news <-chan struct{}) error {
	users, err := client.List(ctx, c, subjects.UserList)
	if err != nil {
		return err
	}
	me := subjects.User{Name: c.User}
	if i := slices.IndexFunc(users, func(u subjects.User) bool { return u.Name == c.User }); i >= 0 {
		me = users[i]
	}
	for sent := (map[string]any{}); ; {
		l, err := readLists(ctx, c)
		if err != nil {
			return err
		}
		parts := map[string]any{
			"user": me, "nodes": l.Nodes, "services": l.Services, "paths": l.Paths, "repositories": l.Repositories,
			"jobs": l.Jobs, "images": l.Images, "findings": append([]doctor.Finding{}, doctor.Glance(l)...),
		}
		maps.DeleteFunc(parts, func(name string, part any) bool { return reflect.DeepEqual(part, sent[name]) })
		maps.Copy(sent, parts)
		send(map[string]any{"fleet": parts})
		if !bus.Sleep(ctx, readGap) {
			return ctx.Err()
		}
		select {
		case <-news:
		case <-time.After(subjects.HeartbeatInterval):
		case <-ctx.Done():
		}
	}
}

// readLists stops at the first failure, since the others would each wait as long.
func readLists(ctx context.Context, c *client.Client) (l doctor.Lists, err error) {
	if l.Nodes, err = list(ctx, c, subjects.NodeList); err != nil {
		return l, err
	}
	if l.Services, err = list(ctx, c, subjects.List); err != nil {
		return l, err
	}
	if l.Paths, err = list(ctx, c, subjects.PathList); err != nil {
		return l, err
	}
	if l.Alerts, err = list(ctx, c, subjects.AlertList); err != nil {
		return l, err
	}
	if l.Notices, err = list(ctx, c, subjects.Notices); err != nil {
		return l, err
	}
	if l.Repositories, err = list(ctx, c, subjects.RepositoryList); err != nil {
		return l, err
	}
	if l.Jobs, err = list(ctx, c, subjects.JobList); err != nil {
		return l, err
	}
	l.Images, err = list(ctx, c, subjects.OutdatedList)
	return l, err
}

// list gives an empty one for what an older master does not have.
func list[T any](ctx context.Context, c *client.Client, call subjects.Call[subjects.PageRequest, subjects.Page[T]]) ([]T, error) {
	items, err := client.List(ctx, c, call)
	if err != nil && subjects.CodeOf(err) != subjects.CodeUnsupported {
		return nil, err
	}
	return append([]T{}, items...), nil
}
