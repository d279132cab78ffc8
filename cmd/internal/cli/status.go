package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/subjects"
)

var instanceTable = table[subjects.Instance]{
	header: "SERVICE COMPONENT NODE STATE VERSION STARTED SEEN COMMENT",
	row: func(i subjects.Instance) []any {
		return []any{i.Service, i.Component, i.Node, i.State, i.Version, ago(i.Started), ago(i.Observed), i.Comment}
	},
	note:  func(i subjects.Instance) string { return noteOn(i.Service+"/"+i.Component+" on "+i.Node, i.Reason) },
	empty: "No service is deployed. Deploy one with: mcp deploy -f FILE",
}

func (a *app) psCommand() *cobra.Command {
	return listing(a, &cobra.Command{Use: "ps", Short: "List instances, as their nodes last saw them", Example: "  mcp ps\n  mcp ps --json"}, subjects.PS, instanceTable)
}

type fleetStatus struct {
	Nodes     []subjects.Node     `json:"nodes"`
	Instances []subjects.Instance `json:"instances"`
	Notices   []subjects.Notice   `json:"notices"`
}

func (a *app) statusCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "status", Short: "Show nodes, instances and unfinished work", Args: cobra.NoArgs, Example: "  mcp status",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.connected(cmd.Context(), func(c *client.Client) error {
				var s fleetStatus
				var errs [3]error
				s.Nodes, errs[0] = client.List(cmd.Context(), c, subjects.NodeList)
				s.Instances, errs[1] = client.List(cmd.Context(), c, subjects.PS)
				s.Notices, errs[2] = client.List(cmd.Context(), c, subjects.Notices)
				if err := errors.Join(errs[:]...); err != nil {
					return err
				}
				return show(a, s, printFleetStatus)
			})
		},
	})
}

func printFleetStatus(s fleetStatus) {
	nodeTable.print(s.Nodes)
	fmt.Println()
	instanceTable.print(s.Instances)
	printAttention(s.Notices)
}

func printAttention(notices []subjects.Notice) {
	if len(notices) > 0 {
		fmt.Println("\nNeeds attention:")
	}
	for _, n := range notices {
		fmt.Printf("  %s: %s\n", n.Kind, oneLine(n.Message))
	}
}
