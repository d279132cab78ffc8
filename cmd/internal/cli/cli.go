// Package cli is the mcp command: flags in, text out. Results go to stdout, and
// everything else to stderr.
package cli

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

// An app is one run of the CLI.
type app struct {
	configPath string
	json       bool
	profile    func() (*config.Profile, error)
}

// Root returns the mcp command.
func Root() *cobra.Command {
	a := new(app)
	a.profile = sync.OnceValues(func() (*config.Profile, error) {
		p, notices, err := config.LoadProfile(a.configPath)
		printNotices(notices)
		return p, err
	})
	root := &cobra.Command{Use: "mcp", Short: "Run services on your own machines"}
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "profile (default: $MCP_CONFIG, then ~/.config/mcp/mcp.toml)")
	root.AddCommand(a.deployCommand(), a.undeployCommand(), a.psCommand(), a.statusCommand(),
		a.nodeCommand(), a.edgeCommand(), a.contextCommand(), a.devCommand())
	return root
}

func printNotices(notices []tomlfile.Problem) {
	for _, notice := range notices {
		fmt.Fprintln(os.Stderr, "notice:", notice)
	}
}

// reporting gives a command the flag --json.
func (a *app) reporting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// connected runs do with a connection.
func (a *app) connected(ctx context.Context, do func(*client.Client) error) error {
	p, err := a.profile()
	if err != nil {
		return err
	}
	c, err := client.Dial(ctx, p)
	if err != nil {
		return err
	}
	defer c.Close()
	return do(c)
}
