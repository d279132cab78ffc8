package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

var snapshotTable = table[subjects.Snapshot]{
	header: "SERVICE ID TAKEN NODE REVISION SIZE PLACE",
	row: func(s subjects.Snapshot) []any {
		place := s.Path
		if s.Repository != "" {
			place = fmt.Sprintf("%s:%.8s", s.Repository, s.ResticID)
		}
		return []any{s.Service, s.ID, ago(&s.Time), s.Node, s.Revision, size(s.Size), place}
	},
	note: func(s subjects.Snapshot) string {
		if s.Missing {
			return noteOn(s.Service+" "+s.ID, "its file is missing")
		}
		if s.Forked {
			return noteOn(s.Service+" "+s.ID, "it is of the copy on "+s.Node+", after the service had left that")
		}
		return ""
	},
	empty: "There are no snapshots. Take one with: mcp snapshot SERVICE",
}

func (a *app) snapshotCommand() *cobra.Command {
	cmd := a.reporting(&cobra.Command{
		Use:               "snapshot SERVICE",
		Short:             "Copy a service's data to the master, or to its repository",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArg(a.completeServices),
		Example:           "  mcp snapshot notes\n  mcp snapshot list",
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := parseName(args[0])
			if err != nil {
				return err
			}
			return changeFleet(cmd.Context(), a, subjects.SnapshotCreate, subjects.ServiceRequest{Service: service})
		},
	})
	cmd.AddCommand(a.reporting(&cobra.Command{
		Use:               "list [SERVICE]",
		Short:             "List the snapshots",
		Args:              cobra.MaximumNArgs(1),
		Example:           "  mcp snapshot list notes",
		ValidArgsFunction: firstArg(a.completeServices),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.connected(cmd.Context(), func(c *client.Client) error {
				all, err := snapshotsOf(cmd.Context(), c, append(args, "")[0])
				if err != nil {
					return err
				}
				return show(a, all, snapshotTable.print)
			})
		},
	}))
	return cmd
}

// snapshotsOf returns a service's snapshots, oldest first, or with no name all.
func snapshotsOf(ctx context.Context, c *client.Client, service string) ([]subjects.Snapshot, error) {
	all, err := client.List(ctx, c, subjects.SnapshotList)
	if err != nil {
		return nil, err
	}
	warnOfRepositories(ctx, c)
	return slices.DeleteFunc(all, func(s subjects.Snapshot) bool { return service != "" && s.Service != service }), nil
}

// warnOfRepositories keeps a repository that cannot be read from being taken for an empty one.
func warnOfRepositories(ctx context.Context, c *client.Client) {
	repositories, _ := client.List(ctx, c, subjects.RepositoryList) // a master of the first release has none
	for _, r := range repositories {
		if r.Problem != "" {
			warn("the repository %s: %s", r.Name, r.Problem)
		}
	}
}

// chooseSnapshot makes a request name its snapshot, so that the one whose age the operator accepts is the one used.
func chooseSnapshot(ctx context.Context, c *client.Client, req *subjects.RestoreRequest, yes bool) error {
	all, err := snapshotsOf(ctx, c, req.Service)
	all = slices.DeleteFunc(all, func(s subjects.Snapshot) bool { return req.Snapshot != "" && s.ID != req.Snapshot })
	if err != nil {
		return err
	} else if len(all) == 0 {
		return subjects.Errorf(subjects.CodeNotFound, "%s has no snapshot %.70s; see mcp snapshot list", req.Service,
			cmp.Or(req.Snapshot, "at all"))
	}
	s := lastUsable(all)
	for _, later := range all {
		if later.Time.After(s.Time) && later.Missing {
			warn("the later snapshot %s is missing", later.ID)
		}
	}
	if s.Forked && req.Snapshot == "" {
		return subjects.Errorf(subjects.CodeRefused, "every snapshot of %s is of a copy that it had left; choose one with --snapshot", s.Service)
	}
	req.Snapshot = s.ID
	fmt.Fprintf(os.Stderr, "The snapshot %s is %s old. %s will lack what it wrote since.\n", s.ID, roughly(time.Since(s.Time)),
		s.Service)
	if yes {
		return nil
	}
	return confirmChange(ctx)
}

// lastUsable returns the last snapshot whose file is there and that is not forked, or else the last.
func lastUsable(all []subjects.Snapshot) subjects.Snapshot {
	for _, s := range slices.Backward(all) {
		if !s.Missing && !s.Forked {
			return s
		}
	}
	return all[len(all)-1]
}

func (a *app) restoreCommand() *cobra.Command {
	var req subjects.RestoreRequest
	cmd := &cobra.Command{
		Use:               "restore SERVICE[/COMPONENT]",
		Short:             "Put a snapshot in place of a service's data",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: firstArg(a.completeServices),
		Long: "Put a snapshot in place of a service's data. " +
			"The service is tried on it with no traffic, and if that fails, what it replaced comes back.\nAt a terminal it asks first.\n" +
			"With --path it only writes that file or folder to this machine. The path is as for mcp pull.",
		Example: "  mcp restore notes\n  mcp restore notes --snapshot 20261225-031500-000\n  mcp restore notes --path /data/attachments --output .",
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask")
	back := cmd.Flags().Bool("back", false, "take back a restore after which the service has never been ready")
	path := cmd.Flags().String("path", "", "write only this file or folder to this machine, and leave the service as it is")
	output := cmd.Flags().String("output", ".", "the folder to write it to")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if cmd.Flags().Changed("path") {
			return a.restorePath(cmd.Context(), args[0], subjects.SnapshotReadRequest{Snapshot: req.Snapshot, Path: *path}, *output)
		}
		if cmd.Flags().Changed("output") {
			return program.Usagef("--output goes with --path; without that, the service's own data would be replaced")
		}
		if req.Service, err = parseName(args[0]); err != nil {
			return err
		}
		return a.connected(cmd.Context(), func(c *client.Client) error {
			if *back {
				_, err := a.goBack(cmd.Context(), c, subjects.GoBackRequest{Service: req.Service, Restore: true}, *yes)
				return err
			}
			err = chooseSnapshot(cmd.Context(), c, &req, *yes || !isTerminal(os.Stdin))
			if err == nil {
				_, err = change(cmd.Context(), a, subjects.Restore, req.Service, req, c)
			}
			return err
		})
	}
	cmd.Flags().StringVar(&req.Snapshot, "snapshot", "", "its ID (default: the latest)")
	cmd.MarkFlagsMutuallyExclusive("back", "snapshot")
	cmd.MarkFlagsMutuallyExclusive("back", "path")
	return a.reporting(cmd)
}
