package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/subjects"
)

var edgeTable = table[subjects.Edge]{
	header: "URL MODE SERVICE EDGE BACKEND CERT-EXPIRES",
	row: func(e subjects.Edge) []any {
		return []any{cmp.Or(e.URL, config.Join(e.Hostname, e.Port)), e.Mode, e.Service, e.EdgeNode, backendOf(e), expiry(e.CertExpires)}
	},
	note:  func(e subjects.Edge) string { return noteOn(e.Hostname+" on "+e.EdgeNode, e.Problem) },
	empty: "There are no public routes.",
}

func backendOf(e subjects.Edge) string {
	if e.BackendPort == 0 {
		return e.BackendHostname
	}
	return config.Join(e.BackendHostname, e.BackendPort)
}

func (a *app) edgeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "edge", Short: "Look after public routes", Example: "  mcp edge list"}
	cmd.AddCommand(listing(a, &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the public routes of every edge", Example: "  mcp edge list"}, subjects.EdgeList, edgeTable))
	return cmd
}
