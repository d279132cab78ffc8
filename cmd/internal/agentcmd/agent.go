// Package agentcmd is the mcp-agent command.
package agentcmd

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/agent"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/cmd/internal/setup"
	"github.com/metacircular/mcp/subjects"
)

const maxToken = 64 << 10

// Root returns the command.
func Root() *cobra.Command {
	root := &cobra.Command{Use: "mcp-agent", Short: "Run a node of an mcp cluster"}
	root.AddCommand(joinCommand(), serverCommand(), shareCommand())
	return root
}

func joinCommand() *cobra.Command {
	var a setup.Agent
	cmd := &cobra.Command{
		Use:     "join TOKEN --dir DIR",
		Short:   "Join a cluster with a token from `mcp node add`; \"-\" reads it from stdin",
		Args:    cobra.ExactArgs(1),
		Example: "  mcp-agent join mcp1_... --dir /var/lib/mcp-agent --address rift.example.com:9444",
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.Dir == "" {
				return program.Usagef("--dir is required, as in: mcp-agent join TOKEN --dir /var/lib/mcp-agent")
			}
			token := args[0]
			if token == "-" {
				text, err := io.ReadAll(io.LimitReader(os.Stdin, maxToken))
				token = string(text)
				if err != nil {
					return err
				}
			}
			joined, err := a.Join(cmd.Context(), token)
			if err != nil {
				return err
			}
			report(a, joined)
			return nil
		},
	}
	cmd.Flags().StringVar(&a.Dir, "dir", "", "directory for the node's keys and assignment")
	cmd.Flags().StringArrayVar(&a.Addresses, "address", nil, "HOST:PORT at which other nodes reach this one; repeat for fallbacks")
	cmd.Flags().StringVar(&a.Bind, "bind", "", "IP to listen on (default: every IP)")
	cmd.Flags().StringVar(&a.Runtime.Kind, "runtime", "auto", "auto, podman, docker or process")
	cmd.Flags().StringVar(&a.Runtime.Socket, "socket", "", "the engine's socket, as a unix:// URL (default: found)")
	cmd.Flags().BoolVar(&a.Runtime.AllowExec, "allow-exec", false, "allow plain processes beside containers")
	return cmd
}

func report(a setup.Agent, j setup.Joined) {
	runs := ""
	if j.NoEngine != nil {
		fmt.Fprintf(os.Stderr, "warning: %v\nThe node runs no container until one works.\n", j.NoEngine)
	} else if j.Role != subjects.RoleEdge {
		runs = ", runtime " + j.Runtime
	}
	fmt.Printf("Joined as %s (role %s%s).\n\nStart the agent:\n  %s\n", j.Node, j.Role, runs,
		setup.StartCommand("mcp-agent", a.ConfigPath()))
}

func serverCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run the agent",
		Long: "Run the agent. On SIGUSR2 it hands over to a new process, which reads the program and the configuration " +
			"anew, and no request fails.",
		Args:    cobra.NoArgs,
		Example: "  mcp-agent server --config /var/lib/mcp-agent/mcp-agent.toml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := config.LoadAgent(path)
			if file != nil { // even if it has problems, which may be keys that only the newer program knows
				if err := agent.Become(file.Node.Dir); err != nil {
					fmt.Fprintln(os.Stderr, "warning: the program that was sent does not run, so this is the installed one:", err)
				}
			}
			if err != nil {
				return err
			}
			restart := make(chan os.Signal, 1)
			signal.Notify(restart, syscall.SIGUSR2)
			cfg := file.Config()
			cfg.Log, cfg.Version, cfg.Monitor = program.Logger(os.Stderr, file.Log.Level), program.Version(),
				program.Monitor(file.Metrics.Listen, file.Metrics.Pprof)
			cfg.Ready, cfg.Handover = program.NotifyReady, &agent.Handover{Restart: restart, Done: program.NotifySuccessor}
			// Its heap is a few megabytes, so a busy proxy would collect it dozens of times a second.
			program.GarbagePolicy{RestPercent: 50, BusyHeadroom: 32 << 20}.Follow()
			return agent.Run(cmd.Context(), cfg)
		},
	}
	cmd.Flags().StringVar(&path, "config", "/var/lib/mcp-agent/mcp-agent.toml", "configuration file")
	return cmd
}
