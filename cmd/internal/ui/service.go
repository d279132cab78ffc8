package ui

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

// logTail is how many lines a log starts with.
const logTail = 200

func (s *server) service(r *http.Request, send func(any)) error {
	ctx, req := r.Context(), subjects.ServiceRequest{Service: r.PathValue("name")}
	status, err := client.Ask(ctx, s.line, subjects.Status, req)
	if err != nil {
		return err
	}
	history, err1 := client.Ask(ctx, s.line, subjects.History, req)
	traffic, err2 := client.Ask(ctx, s.line, subjects.Traffic, req)
	if subjects.CodeOf(err1) == subjects.CodeNotFound { // it is held, and the master has no record
		err1 = nil
	}
	err = cmp.Or(err1, err2)
	if err == nil {
		send(map[string]any{"status": status, "revisions": history.Items, "samples": traffic.Items})
	}
	return err
}

func (s *server) logs(r *http.Request, send func(any)) error {
	req := subjects.LogsRequest{Tail: logTail, Follow: true}
	req.Service = r.PathValue("name")
	each := func(line subjects.LogLine) {
		send(map[string]any{"time": line.Time, "component": line.Component, "node": line.Node, "text": string(line.Text)})
	}
	return s.line.Use(r.Context(), func(c *client.Client) error {
		logs, err := client.OpenLogs(r.Context(), req, c)
		if err != nil {
			return err
		}
		defer logs.Close()
		for line := range logs.Stored() {
			each(line)
		}
		return logs.Follow(r.Context(), each, func(error) {})
	})
}

func (s *server) restart(r *http.Request, send func(any)) error {
	result, err := client.Ask(r.Context(), s.line, subjects.Restart, subjects.ComponentRequest{Service: r.PathValue("name")})
	send(result)
	return err
}

func (s *server) rollback(r *http.Request, send func(any)) error {
	to, err := strconv.Atoi(r.FormValue("to"))
	if err != nil {
		return err
	}
	result, err := client.Ask(r.Context(), s.line, subjects.Rollback,
		subjects.RevisionRequest{Service: r.PathValue("name"), Revision: to})
	send(result)
	return err
}
