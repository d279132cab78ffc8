package cli

import (
	"fmt"
	"net"
	"os"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/cmd/internal/ui"
	"github.com/metacircular/mcp/subjects"
)

var alertTable = table[subjects.Alert]{
	header: "ALERT SUBJECT SINCE MESSAGE",
	row:    func(a subjects.Alert) []any { return []any{a.Name, a.Subject, ago(&a.Since), a.Message} },
	empty:  "No alert is firing.",
}

func (a *app) alertsCommand() *cobra.Command {
	cmd := listing(a, &cobra.Command{Use: "alerts", Short: "List the alerts that are firing", Example: "  mcp alerts\n  mcp alerts test"}, subjects.AlertList, alertTable)
	cmd.AddCommand(a.reporting(&cobra.Command{Use: "test", Short: "Post a sample to each webhook", Args: cobra.NoArgs, Example: "  mcp alerts test",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return changeFleet(cmd.Context(), a, subjects.AlertTest, subjects.Empty{})
		}}))
	return cmd
}

var usageTable = table[subjects.InstanceUsage]{
	header: "SERVICE COMPONENT NODE CPU MEMORY LIMIT",
	row: func(u subjects.InstanceUsage) []any {
		row := []any{u.Service, u.Component, u.Node, "", "", ""}
		if u.Problem == "" {
			row[3], row[4] = fmt.Sprintf("%.1f%%", 100*u.CPU), units.BytesSize(float64(u.Memory))
		}
		if u.MemoryLimit > 0 {
			row[5] = units.BytesSize(float64(u.MemoryLimit))
		}
		return row
	},
	note: func(u subjects.InstanceUsage) string {
		return noteOn(u.Service+"/"+u.Component+" on "+u.Node, u.Problem)
	},
	node:  func(u subjects.InstanceUsage) string { return u.Node },
	empty: "Nothing is running.",
}

func (a *app) topCommand() *cobra.Command {
	return listing(a, &cobra.Command{Use: "top", Short: "Measure the CPU and memory of each instance",
		Long: "Measure each running instance for half a second. A CPU of 100% is one core.", Example: "  mcp top\n  watch mcp top -n rift"}, subjects.Top, usageTable)
}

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
