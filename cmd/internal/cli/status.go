package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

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
	node:  func(i subjects.Instance) string { return i.Node },
	empty: "No service is deployed. Deploy one with: mcp deploy -f FILE",
}

func (a *app) psCommand() *cobra.Command {
	return a.directly(a.reporting(&cobra.Command{
		Use:               "ps",
		Short:             "List instances, as their nodes last saw them",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Example:           "  mcp ps\n  mcp ps --json\n  mcp ps --direct -n rift",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.reach(cmd.Context(), "", func(clients []*client.Client) error {
				all, t := []subjects.Instance{}, instanceTable
				for _, c := range clients {
					some, err := client.List(cmd.Context(), c, subjects.PS)
					if err == nil {
						some, err = t.onNode(cmd.Context(), c, a.node, some)
					}
					if err != nil {
						return err
					}
					all = append(all, some...)
				}
				slices.SortStableFunc(all, func(a, b subjects.Instance) int { return strings.Compare(a.Service, b.Service) })
				return show(a, all, t.print)
			})
		},
	}), "n", "only this node's instances")
}

type fleetStatus struct {
	Nodes     []subjects.Node     `json:"nodes"`
	Instances []subjects.Instance `json:"instances"`
	Notices   []subjects.Notice   `json:"notices"`
	// NoSnapshot are the services whose data has none.
	NoSnapshot []string     `json:"no_snapshot"`
	Data       []dataStatus `json:"data"`
}

// A dataStatus says how safe one service's data is.
type dataStatus struct {
	Service  string                `json:"service"`
	Snapshot *time.Time            `json:"snapshot"`
	Offsite  *subjects.OffsiteCopy `json:"offsite"`
}

var dataTable = table[dataStatus]{
	header: "DATA SNAPSHOT OFF-SITE",
	row: func(d dataStatus) []any {
		return []any{d.Service, cmp.Or(ago(d.Snapshot), "none"), offsiteState(d.Offsite)}
	},
}

func (a *app) statusCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use:               "status [SERVICE]",
		Short:             "Show nodes, instances and unfinished work, or all about one service",
		Args:              cobra.MaximumNArgs(1),
		Example:           "  mcp status\n  mcp status notes",
		ValidArgsFunction: firstArg(a.completeServices),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return a.serviceStatus(cmd.Context(), args[0])
			}
			return a.connected(cmd.Context(), func(c *client.Client) error {
				s := fleetStatus{NoSnapshot: []string{}, Data: []dataStatus{}}
				var errs [3]error
				s.Nodes, errs[0] = client.List(cmd.Context(), c, subjects.NodeList)
				s.Instances, errs[1] = client.List(cmd.Context(), c, subjects.PS)
				s.Notices, errs[2] = client.List(cmd.Context(), c, subjects.Notices)
				services, err := client.List(cmd.Context(), c, subjects.List)
				if err := cmp.Or(errors.Join(errs[:]...), err); err != nil {
					return err
				}
				for _, service := range services {
					if service.Data {
						s.Data = append(s.Data, dataStatus{service.Name, service.Snapshot, service.Offsite})
					}
					if service.Data && service.Snapshot == nil {
						s.NoSnapshot = append(s.NoSnapshot, service.Name)
					}
				}
				remember(a, s.Nodes)
				return show(a, s, printFleetStatus)
			})
		},
	})
}

func printFleetStatus(s fleetStatus) {
	nodeTable.print(s.Nodes)
	fmt.Println()
	instances := instanceTable
	if len(s.Notices) > 0 { // they may be about services that have lost their node, which a deploy would not bring back
		instances.empty = "No service is running."
	}
	instances.print(s.Instances)
	if len(s.Data) > 0 {
		fmt.Println()
		dataTable.print(s.Data)
	}
	if len(s.NoSnapshot) > 0 {
		fmt.Printf("\nData with no snapshot: %s. Take one with: mcp snapshot SERVICE\n", strings.Join(s.NoSnapshot, ", "))
	}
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

func (a *app) serviceStatus(ctx context.Context, name string) error {
	if _, err := parseName(name); err != nil {
		return err
	}
	s, err := ask(ctx, a, subjects.Status, subjects.ServiceRequest{Service: name})
	row := besideFile(s.Service, a.fileOf(name))
	if subjects.CodeOf(err) == subjects.CodeNotFound && row.File != "" {
		return fmt.Errorf("%s has a file, and has never been deployed; run: mcp deploy %[1]s", name)
	} else if err != nil {
		return err
	}
	if drift := row.fileDrift(); drift != "" {
		s.Drift = append(s.Drift, drift)
	}
	return show(a, s, printServiceStatus)
}

func printServiceStatus(s subjects.ServiceStatus) {
	field := func(name, value string) {
		if value != "" {
			fmt.Printf("%-11s%s\n", name+":", oneLine(value))
		}
	}
	field("service", s.Service.Name)
	field("comment", s.Service.Comment)
	if s.Service.Revision > 0 {
		field("revision", strconv.Itoa(s.Service.Revision))
	}
	field("wanted", s.Service.Wanted)
	field("observed", s.Service.Observed)
	if s.Service.Maintenance {
		field("routes", "serve a maintenance page until: mcp maintenance off "+s.Service.Name)
	}
	field("placement", s.Placement)
	field("data on", s.DataNode)
	if s.Service.Data {
		field("snapshot", cmp.Or(ago(s.Service.Snapshot), "none; take one with: mcp snapshot "+s.Service.Name))
		field("off-site", offsiteState(s.Service.Offsite))
	}
	for _, node := range s.Copies {
		field("old data", fmt.Sprintf("on %s, until: mcp purge %s --node %[1]s", node, s.Service.Name))
	}
	field("under way", s.Change)
	field("failed", s.Failure)
	for _, drift := range s.Drift {
		field("drift", drift)
	}
	if len(s.Instances) > 0 {
		fmt.Println()
		componentTable.print(s.Instances)
	}
	if len(s.Jobs) > 0 {
		fmt.Println()
		jobTable.print(s.Jobs)
	}
	if len(s.Routes) > 0 {
		fmt.Println()
		routeTable.print(s.Routes)
	}
	if len(s.Events) > 0 {
		fmt.Println()
		eventTable.print(s.Events)
	}
}

var componentTable = table[subjects.Instance]{
	header: "COMPONENT NODE STATE VERSION STARTED RESTARTS SEEN",
	row: func(i subjects.Instance) []any {
		return []any{i.Component, i.Node, i.State, i.Version, ago(i.Started), i.Restarts, ago(i.Observed)}
	},
	note: instanceTable.note,
}

var eventTable = table[subjects.Event]{
	header: "WHEN EVENT BY MESSAGE",
	row:    func(e subjects.Event) []any { return []any{ago(&e.Time), e.Kind, cmp.Or(e.Actor, e.Source), e.Message} },
}
