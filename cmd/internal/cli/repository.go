package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

var repositoryTable = table[subjects.Repository]{
	header: "NAME URL SNAPSHOTS MASTER-BACKUP VERIFIED USED-BY",
	row: func(r subjects.Repository) []any {
		return []any{r.Name, r.URL, r.Snapshots, ago(r.MasterBackup), ago(r.Verified), strings.Join(r.UsedBy, ",")}
	},
	note:  func(r subjects.Repository) string { return noteOn(r.Name, r.Problem) },
	empty: "There are no repositories. Add one with: mcp repository add NAME URL --password-file FILE",
}

func (a *app) repositoryCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "repository", Short: "Keep snapshots and the master's backup off site", Example: "  mcp repository list"}
	list := listing(a, &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the repositories", Example: "  mcp repository list",
	}, subjects.RepositoryList, repositoryTable)
	remove := a.reporting(&cobra.Command{
		Use: "remove NAME", Aliases: []string{"rm"}, Short: "Forget a repository that no service uses; what is in it stays",
		Args: cobra.ExactArgs(1), ValidArgsFunction: firstArg(a.completeRepositories), Example: "  mcp repository remove offsite",
		RunE: func(cmd *cobra.Command, args []string) error {
			return changeFleet(cmd.Context(), a, subjects.RepositoryRemove, subjects.RepositoryRequest{Name: args[0]})
		},
	})
	cmd.AddCommand(a.repositoryAddCommand(), list, a.repositoryCheckCommand(), remove)
	return cmd
}

func (a *app) repositoryAddCommand() *cobra.Command {
	var files config.RepositoryFiles
	cmd := &cobra.Command{
		Use: "add NAME URL --password-file FILE", Short: "Make a restic repository or open one, and try it from the nodes",
		Args: cobra.ExactArgs(2), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Make a restic repository or open one, and try it from the nodes. The master backs itself up to it from then on.\n" +
			"Run it again to change the credentials.",
		Example: "  mcp repository add offsite s3:https://s3.example.com/fleet --password-file password --env-file s3.env\n" +
			"  mcp repository add box sftp:me@box.example.com:fleet --password-file password --ssh-key id_backup",
		RunE: func(cmd *cobra.Command, args []string) error {
			name, err := parseName(args[0])
			if err != nil {
				return err
			}
			access, err := files.Access(args[1])
			if err != nil {
				return err
			}
			return a.addRepository(cmd.Context(), name, access)
		},
	}
	files.AddFlags(cmd.Flags())
	return a.reporting(cmd)
}

func (a *app) addRepository(ctx context.Context, name string, access subjects.RepositoryAccess) error {
	value, err := json.Marshal(access)
	if err != nil {
		return err
	}
	return a.connected(ctx, func(c *client.Client) (err error) {
		secret := subjects.SealedSecret{Name: spec.RepositoryPrefix + name}
		if secret.Sealed, err = client.Seal(ctx, c, subjects.SealSecret(secret.Name), value); err != nil {
			return err
		}
		if _, err := change(ctx, a, subjects.RepositoryAdd, "", secret, c); err != nil || a.json {
			return err
		}
		fmt.Printf("Keep its URL, password and credentials away from these machines: without them nothing comes back.\n"+
			"To send a service's snapshots there, add to its TOML file:\n  [snapshot]\n  repository = %[1]q\n  schedule = \"@daily\"\n"+
			"or to the top of its Compose file:\n  x-mcp:\n    snapshot: {repository: %[1]q, schedule: \"@daily\"}\n", name)
		return nil
	})
}

func (a *app) repositoryCheckCommand() *cobra.Command {
	var req subjects.RepositoryRequest
	cmd := &cobra.Command{
		Use: "check NAME", Short: "Check a repository and read a part of its data back, as the master does daily",
		Args: cobra.ExactArgs(1), ValidArgsFunction: firstArg(a.completeRepositories),
		Example: "  mcp repository check offsite\n  mcp repository check offsite --read-all",
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Name = args[0]
			return changeFleet(cmd.Context(), a, subjects.RepositoryCheck, req)
		},
	}
	cmd.Flags().BoolVar(&req.ReadAll, "read-all", false, "read all of the data, and not 1 GiB of it")
	return a.reporting(cmd)
}

func (a *app) completeRepositories(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.offer(cmd, typed, nil, listed(subjects.RepositoryList, func(r subjects.Repository) string { return r.Name }))
}

// offsiteState says how a service's data stands off site.
func offsiteState(c *subjects.OffsiteCopy) string {
	switch {
	case c == nil:
		return "none"
	case c.Time == nil:
		return "none yet, in " + c.Repository
	case c.Verified == nil:
		return fmt.Sprintf("%s, in %s; not yet verified", ago(c.Time), c.Repository)
	}
	return fmt.Sprintf("%s, in %s; verified %s", ago(c.Time), c.Repository, ago(c.Verified))
}
