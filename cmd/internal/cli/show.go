package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/subjects"
)

func (a *app) showCommand() *cobra.Command {
	var revision int
	cmd := &cobra.Command{
		Use: "show SERVICE", Short: "Print the deployed definition as TOML", Args: cobra.ExactArgs(1),
		Example: "  mcp show notes\n  mcp show notes --revision 3 > notes.toml", ValidArgsFunction: firstArg(a.completeServices),
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := parseName(args[0])
			if err != nil {
				return err
			}
			var w subjects.Workload
			if revision == 0 {
				w, err = ask(cmd.Context(), a, subjects.Show, subjects.ServiceRequest{Service: service})
			} else {
				w, err = ask(cmd.Context(), a, subjects.ShowRevision, subjects.RevisionRequest{Service: service, Revision: revision})
			}
			if err != nil {
				return err
			}
			return show(a, w, func(w subjects.Workload) { fmt.Printf("%s", textOf(w)) })
		},
	}
	cmd.Flags().IntVar(&revision, "revision", 0, "a revision from mcp history (default: the deployed one)")
	return a.reporting(cmd)
}

// textOf returns the file that mcp sync would leave a workload alone for.
func textOf(w subjects.Workload) []byte {
	def := *w.Definition
	if w.Wanted() == subjects.WantedStopped {
		def.Active = new(false)
	}
	return def.TOML()
}
