package ui

import (
	"net/http"
	"strconv"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

func describeService(r *http.Request, c *client.Client, send func(any)) error {
	ctx, req := r.Context(), subjects.ServiceRequest{Service: r.PathValue("name")}
	status, err := client.Call(ctx, c, subjects.Status, req)
	if err != nil {
		return err
	}
	history, err := client.Call(ctx, c, subjects.History, req)
	if err != nil && subjects.CodeOf(err) != subjects.CodeNotFound { // the master has no record of one that is only held
		return err
	}
	traffic, err := client.Call(ctx, c, subjects.Traffic, req)
	if err != nil {
		return err
	}
	send(map[string]any{"status": status, "revisions": history.Items, "samples": traffic.Items})
	return nil
}

func act(call subjects.Call[subjects.ComponentRequest, subjects.Result]) handler {
	return func(r *http.Request, c *client.Client, send func(any)) error {
		result, err := client.Call(r.Context(), c, call, subjects.ComponentRequest{Service: r.PathValue("name")})
		send(result)
		return err
	}
}

func rollBack(r *http.Request, c *client.Client, send func(any)) error {
	to, err := strconv.Atoi(r.FormValue("to"))
	if err != nil {
		return err
	}
	result, err := client.Call(r.Context(), c, subjects.Rollback, subjects.RevisionRequest{Service: r.PathValue("name"), Revision: to})
	send(result)
	return err
}

func listRoutes(r *http.Request, c *client.Client, send func(any)) error {
	routes, err := client.List(r.Context(), c, subjects.RouteList)
	if err == nil {
		send(map[string]any{"routes": routes})
	}
	return err
}

func checkImages(r *http.Request, c *client.Client, send func(any)) error {
	result, err := client.Call(r.Context(), c, subjects.OutdatedCheck, subjects.ServiceRequest{})
	send(result)
	return err
}
