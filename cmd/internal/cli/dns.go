package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

func joined[T any](values []T) string {
	var texts []string
	for _, v := range values {
		texts = append(texts, fmt.Sprint(v))
	}
	return strings.Join(texts, ",")
}

var recordTable = table[subjects.Record]{
	header: "NAME NODES ADDRESSES",
	row: func(r subjects.Record) []any {
		answer := cmp.Or(joined(r.IPs), "(its node has no address)")
		if r.NameOnly {
			answer = "(only for services)"
		}
		if !r.Ready {
			answer = "(not ready)"
		}
		return []any{r.Name, joined(r.Nodes), answer}
	},
}

var lookupTable = table[subjects.Lookup]{
	header: "HOSTNAME SERVICE THROUGH ADDRESSES EDGES",
	row: func(l subjects.Lookup) []any {
		return []any{l.Hostname, l.Service, joined(l.CNAMEs), joined(l.IPs), joined(l.Edges)}
	},
	note:  func(l subjects.Lookup) string { return noteOn(l.Hostname, l.Problem) },
	empty: "There are no public hostnames.",
}

func (a *app) dnsCommand() *cobra.Command {
	cmd := listing(a, &cobra.Command{
		Use:     "dns",
		Short:   "List the names of the internal zone",
		Example: "  mcp dns\n  mcp dns check",
	}, subjects.DNSList, recordTable)
	cmd.AddCommand(a.reporting(&cobra.Command{
		Use:     "check",
		Short:   "Look each public hostname up, and say which edge it reaches",
		Args:    cobra.NoArgs,
		Example: "  mcp dns check",
		Long: "Have the master look each public hostname up, and say which edge it reaches or which record to " +
			"create.\nIt exits with 1 if any leads elsewhere.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.connected(cmd.Context(), func(c *client.Client) error {
				lookups, err := client.List(cmd.Context(), c, subjects.DNSCheck)
				if err == nil {
					err = show(a, lookups, printLookups)
				}
				if err == nil && slices.ContainsFunc(lookups, func(l subjects.Lookup) bool { return l.Problem != "" }) {
					return program.Exit(1)
				}
				return err
			})
		},
	}))
	return cmd
}

func printLookups(lookups []subjects.Lookup) {
	lookupTable.print(lookups)
	heading := "\nRecords to create:\n"
	for _, l := range lookups {
		for _, record := range l.Create {
			fmt.Println(heading + "  " + oneLine(record))
			heading = ""
		}
	}
}
