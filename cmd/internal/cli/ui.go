package cli

import (
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/cmd/internal/ui"
)

func (a *app) uiCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use: "ui", Short: "Serve a live dashboard on this machine", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Long:    "Serve a dashboard on loopback, with your own credentials, until Ctrl-C. The URL that it prints works once.",
		Example: "  mcp ui\n  mcp ui --port 8088",
		RunE: func(cmd *cobra.Command, _ []string) error {
			p, err := a.profile()
			if err != nil {
				return err
			}
			ln, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return program.Usagef("--port: %v", err)
			}
			defer ln.Close()
			return ui.Serve(cmd.Context(), ln, p, func(url string) {
				fmt.Println(url)
				fmt.Fprintln(os.Stderr, "\nOpen this in a browser. It works once, and that browser stays signed in until you press Ctrl-C.")
			})
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "the port on 127.0.0.1 (default: any that is free)")
	return cmd
}
