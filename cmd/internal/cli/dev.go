package cli

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/dev"
)

func (a *app) devCommand() *cobra.Command {
	var opts dev.Options
	cmd := &cobra.Command{
		Use: "dev", Short: "Run a master, two workers and an edge on this machine, until Ctrl-C", Args: cobra.NoArgs,
		Long: "Run a master, two workers and an edge in one process on loopback, until Ctrl-C stops them and their services.\n" +
			"With --dir, the cluster and its volumes are there again next time. Without, they are deleted.",
		Example: "  mcp dev\n  mcp dev --dir ~/mcp-dev",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return dev.Run(cmd.Context(), opts, func(c dev.Cluster) error {
				if a.json {
					return json.NewEncoder(os.Stdout).Encode(c)
				}
				printDev(c, opts)
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&opts.Dir, "dir", "", "keep the cluster in this directory (default: a temporary one)")
	cmd.Flags().StringVar(&opts.Runtime, "runtime", "auto", "auto, podman, docker or process")
	return a.reporting(cmd)
}

func printDev(c dev.Cluster, opts dev.Options) {
	runs, end := "containers on "+c.Runtime+", and plain processes", "Ctrl-C stops it and its services."
	if c.Runtime == "process" {
		runs = "plain processes only"
	}
	if c.NoEngine != "" {
		runs += " (" + oneLine(c.NoEngine) + ")"
	}
	if opts.Dir == "" {
		end = "Ctrl-C stops it and deletes all of it, volumes too; use --dir to keep it."
	}
	fmt.Printf(`A cluster is ready: a master, two workers and an edge.

  runs:     %s
  public:   https://NAME.localhost:%d
  CA:       %s
  log:      %s

In another terminal:
  export MCP_CONFIG=%s
  mcp node list

%s
`, runs, c.HTTPSPort, c.CA, c.Log, c.Profile, end)
}
