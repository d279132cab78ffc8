package cli

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/mdp/qrterminal/v3"
	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/cmd/internal/ui"
	"github.com/metacircular/mcp/subjects"
)

func (a *app) uiCommand() *cobra.Command {
	var port uint16
	var link, signOut bool
	cmd := &cobra.Command{
		Use: "ui", Short: "Open the dashboard, on this machine or on a phone", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Serve a dashboard on loopback, with your own credentials, until Ctrl-C. The URL that it prints works once.\n" +
			"If the master serves the dashboard at a hostname, --link signs another browser in there as you, such as a phone's.",
		Example: "  mcp ui\n  mcp ui --port 8088\n  mcp ui --link",
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			switch {
			case link && signOut, (link || signOut) && port != 0:
				return program.Usagef("give only one of --port, --link and --sign-out")
			case link:
				return a.connected(ctx, func(c *client.Client) error { return printSignInLink(ctx, c) })
			case signOut:
				return changeFleet(ctx, a, subjects.DashboardSignOut, subjects.Empty{})
			}
			return a.serveDashboard(ctx, port)
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "the port on 127.0.0.1 (default: any that is free)")
	cmd.Flags().BoolVar(&link, "link", false, "print a link to the master's own dashboard, and serve nothing")
	cmd.Flags().BoolVar(&signOut, "sign-out", false, "sign all of your browsers out of the master's own dashboard")
	return cmd
}

func (a *app) serveDashboard(ctx context.Context, port uint16) error {
	p, err := a.profile()
	if err != nil {
		return err
	}
	ln, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return program.Usagef("--port: %v", err)
	}
	defer ln.Close()
	line := &client.Line{Profile: p}
	defer line.Close()
	// Asking also shows that the master is there.
	hosted, err := client.Ask(ctx, line, subjects.DashboardLink, subjects.Empty{})
	switch subjects.CodeOf(err) {
	case "", subjects.CodeNotFound, subjects.CodeUnsupported:
	case subjects.CodeRefused:
		warn("%v", err)
	default:
		return err
	}
	return ui.Serve(ctx, ln, line, func(url string) {
		fmt.Println(url)
		fmt.Fprintln(os.Stderr, "\nOpen this in a browser. It works once, and that browser stays signed in until you press Ctrl-C.")
		if hosted.URL != "" {
			fmt.Fprintf(os.Stderr, "\nFor a phone, with no need for this command to keep running:\n%s\n%s\n", hosted.URL, linkTerms(hosted))
		}
	})
}

func printSignInLink(ctx context.Context, c *client.Client) error {
	link, err := client.Call(ctx, c, subjects.DashboardLink, subjects.Empty{})
	if err != nil {
		return err
	}
	if stdoutIsTerminal {
		qrterminal.GenerateHalfBlock(link.URL, qrterminal.L, os.Stderr)
	}
	fmt.Println(link.URL)
	fmt.Fprintln(os.Stderr, linkTerms(link))
	return nil
}

func linkTerms(link subjects.SignInLink) string {
	return fmt.Sprintf("It works once, for %d minutes, and signs that browser in as you. To undo that: mcp ui --sign-out",
		time.Until(link.Expires).Round(time.Minute)/time.Minute)
}
