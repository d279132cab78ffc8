// Package mastercmd is the mcp-master command.
package mastercmd

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/cmd/internal/setup"
	"github.com/metacircular/mcp/cmd/internal/ui"
	"github.com/metacircular/mcp/master"
)

// Root returns the command.
func Root() *cobra.Command {
	root := &cobra.Command{Use: "mcp-master", Short: "Run the master of an mcp cluster"}
	root.AddCommand(initCommand(), serverCommand(), backupCommand(), restoreCommand(), growCommand(), joinCommand())
	return root
}

func initCommand() *cobra.Command {
	var m setup.Master
	cmd := &cobra.Command{
		Use:     "init --dir DIR --address HOST:PORT",
		Short:   "Make a new cluster: its CA, its configuration and an admin's profile",
		Args:    cobra.NoArgs,
		Example: "  mcp-master init --dir /var/lib/mcp-master --address vps.example.com:9555 --allow-domain example.com",
		RunE: func(*cobra.Command, []string) error {
			if m.Dir == "" || len(m.Addresses) == 0 {
				return program.Usagef("--dir and --address are required, as in: mcp-master init --dir /var/lib/mcp-master " +
					"--address vps.example.com:9555")
			}
			kept, err := m.Init()
			if err != nil {
				return err
			}
			if kept {
				fmt.Fprintf(os.Stderr, "%s was already there and is unchanged; the flags went only into the profile.\n", m.ConfigPath())
			}
			fmt.Printf("Made a cluster in %s.\n\nStart the master:\n  %s\n\n"+
				"Copy the folder %s to ~/.config/mcp on the machine that you work from, or use it here:\n  export MCP_CONFIG=%s\n\n"+
				"Then add a node:\n  mcp node add NAME --role worker\n", m.Dir, setup.StartCommand("mcp-master", m.ConfigPath()),
				filepath.Dir(m.ProfilePath()), m.ProfilePath())
			return nil
		},
	}
	cmd.Flags().StringVar(&m.Dir, "dir", "", "directory for the store and the keys")
	cmd.Flags().StringArrayVar(&m.Addresses, "address", nil,
		"HOST:PORT, or wss://HOST:PORT, at which nodes and operators reach the master; repeat for fallbacks")
	cmd.Flags().StringVar(&m.Listen, "listen", "", "IP:PORT to listen on (default: every IP, and the first address's port)")
	cmd.Flags().StringArrayVar(&m.AllowedDomains, "allow-domain", nil, "confine public hostnames to this domain; repeat for more")
	cmd.Flags().StringVar(&m.Email, "email", "", "get certificates from Let's Encrypt with this contact, which agrees to its terms")
	cmd.Flags().StringVar(&m.ACME, "acme", "", "the directory of another ACME server than Let's Encrypt")
	return cmd
}

func serverCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use: "server", Short: "Run the master", Args: cobra.NoArgs,
		Example: "  mcp-master server --config /var/lib/mcp-master/mcp-master.toml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := read(path)
			if err != nil {
				return err
			}
			cfg := file.Config()
			cfg.Log, cfg.Version, cfg.Ready = program.Logger(os.Stderr, file.Log.Level), program.Version(), program.NotifyReady
			cfg.PackBackup = func(dir, file, passphrase string) error { return setup.PackOffsite(path, dir, file, passphrase) }
			cfg.Dashboard.Pages = ui.OnMaster(cfg.Dashboard.Hostname)
			cfg.Monitor = program.Monitor(file.Metrics.Listen, file.Metrics.Pprof)
			program.GarbagePolicy{RestPercent: 30}.Follow() // at rest its memory is worth more than the little that it computes
			return master.Run(cmd.Context(), cfg)
		},
	}
	cmd.Flags().StringVar(&path, "config", defaultConfig, "configuration file")
	return cmd
}
