package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

var outdatedTable = table[subjects.ImageStatus]{
	header: "COMPONENT IMAGE RUNNING TAG-MOVED-TO NEWER AUTO",
	row: func(s subjects.ImageStatus) []any {
		return []any{s.Service + "/" + s.Component, s.Image, s.Running, fmt.Sprintf("%.19s", s.Moved), strings.Join(s.Newer, ", "), s.Auto}
	},
	note: func(s subjects.ImageStatus) string {
		if s.Problem == "" && s.Held != "" {
			return fmt.Sprintf("%s/%s is not updated by its schedule, since %s; to try all the same: mcp deploy %[1]s", s.Service, s.Component, s.Held)
		}
		return noteOn("could not check "+s.Service+"/"+s.Component, s.Problem)
	},
}

func (a *app) outdatedCommand() *cobra.Command {
	var cached bool
	cmd := &cobra.Command{
		Use:   "outdated [SERVICE]",
		Short: "List the components whose tag has moved, or that have a newer version",
		Long: "Ask the registries about each deployed image, and list those that are out of date. Nothing is pulled or changed.\n" +
			"mcp deploy takes a tag that has moved. For a newer version, change the tag in the service's file first.\n" +
			"It exits with 1 if an image could not be checked.",
		Args:              cobra.MaximumNArgs(1),
		Example:           "  mcp outdated\n  mcp outdated notes --json",
		ValidArgsFunction: firstArg(a.completeServices),
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := optionalName(args)
			if err != nil {
				return err
			}
			return a.connected(cmd.Context(), func(c *client.Client) error { return a.printOutdated(cmd.Context(), c, service, cached) })
		},
	}
	cmd.Flags().BoolVar(&cached, "cached", false, "list what the last check found, and ask no registry; a viewer may do this")
	return a.reporting(cmd)
}

func (a *app) printOutdated(ctx context.Context, c *client.Client, service string, cached bool) error {
	if !cached {
		_, err := client.Call(ctx, c, subjects.OutdatedCheck, subjects.ServiceRequest{Service: service})
		if subjects.CodeOf(err) == subjects.CodeDenied {
			return fmt.Errorf("only an admin can check every service, and a deployer its own; for the last check, add --cached (%w)", err)
		}
		if err != nil {
			return err
		}
	}
	rows, err := client.List(ctx, c, subjects.OutdatedList)
	if err != nil {
		return err
	}
	rows = slices.DeleteFunc(rows, func(s subjects.ImageStatus) bool { return service != "" && s.Service != service })
	t := outdatedTable
	t.empty = fmt.Sprintf("Every image is up to date (%d checked).", len(rows))
	if len(rows) == 0 {
		t.empty = "No image has been checked."
	}
	rows = append([]subjects.ImageStatus{}, slices.DeleteFunc(rows, subjects.ImageStatus.IsCurrent)...)
	if err := show(a, rows, t.print); err != nil {
		return err
	}
	if slices.ContainsFunc(rows, func(s subjects.ImageStatus) bool { return s.Problem != "" }) {
		return subjects.Errorf(subjects.CodeFailed, "not every image could be checked")
	}
	return nil
}
