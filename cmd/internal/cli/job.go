package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

var jobTable = table[subjects.Job]{
	header: "JOB NODE SCHEDULE STARTED TOOK RESULT NEXT",
	row: func(j subjects.Job) []any {
		return []any{j.Service + "/" + j.Component, j.Node, cmp.Or(j.Schedule, "once"), ago(j.Started), jobTime(j), jobResult(j), nextRun(j)}
	},
	note:  func(j subjects.Job) string { return noteOn(j.Service+"/"+j.Component, j.Failure) },
	empty: "There are no jobs. A job is a component with once or schedule.",
}

func jobTime(j subjects.Job) string {
	if j.Started == nil || j.ExitCode == nil || j.Finished == nil {
		return ""
	}
	return roughly(j.Finished.Sub(*j.Started))
}

func jobResult(j subjects.Job) string {
	switch {
	case j.Started == nil:
		return ""
	case j.IsRunning():
		return "running"
	case j.Failure == "":
		return "ok"
	case j.ExitCode != nil && *j.ExitCode != 0:
		return "exit " + strconv.Itoa(*j.ExitCode)
	}
	return "failed"
}

func nextRun(j subjects.Job) string {
	switch {
	case j.Next == nil:
		return ""
	case time.Until(*j.Next) <= 0:
		return "due"
	}
	return "in " + roughly(time.Until(*j.Next))
}

func (a *app) jobCommand() *cobra.Command {
	list := &cobra.Command{
		Use:               "list [SERVICE]",
		Aliases:           []string{"ls"},
		Short:             "List jobs, with the last run of each and the next",
		Long:              "List jobs, with the last run of each and the next. mcp logs SERVICE/JOB shows what the last runs printed.",
		Args:              cobra.MaximumNArgs(1),
		Example:           "  mcp job list\n  mcp job list notes --json",
		ValidArgsFunction: firstArg(a.completeServices),
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := optionalName(args)
			if err != nil {
				return err
			}
			return a.reach(cmd.Context(), service, func(clients []*client.Client) error {
				jobs, err := a.listJobs(cmd.Context(), clients, service)
				if err != nil {
					return err
				}
				return show(a, jobs, jobTable.print)
			})
		},
	}
	cmd := &cobra.Command{Use: "job", Short: "Look at migrations and scheduled jobs", Example: "  mcp job list"}
	cmd.AddCommand(a.directly(a.reporting(list), "n", "only this node's jobs"))
	return cmd
}

// listJobs returns those of one service, which must be known, or with "" of all.
func (a *app) listJobs(ctx context.Context, clients []*client.Client, service string) ([]subjects.Job, error) {
	jobs := []subjects.Job{}
	for _, c := range clients {
		some, err := client.List(ctx, c, subjects.JobList)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, slices.DeleteFunc(some, func(j subjects.Job) bool {
			return service != "" && j.Service != service || a.node != "" && j.Node != a.node
		})...)
	}
	if len(jobs) > 0 || service == "" || a.direct {
		return jobs, nil
	}
	_, err := client.Call(ctx, clients[0], subjects.Status, subjects.ServiceRequest{Service: service})
	return jobs, err
}
