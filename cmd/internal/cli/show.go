package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/subjects"
)

func (a *app) showCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "show SERVICE", Short: "Print the deployed definition as TOML", Args: cobra.ExactArgs(1),
		Example: "  mcp show notes\n  mcp show notes > notes.toml", ValidArgsFunction: firstArg(a.completeServices),
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := parseName(args[0])
			if err != nil {
				return err
			}
			w, err := ask(cmd.Context(), a, subjects.Show, subjects.ServiceRequest{Service: service})
			if err != nil {
				return err
			}
			return show(a, w, func(w subjects.Workload) { fmt.Printf("%s", fileOf(w)) })
		},
	})
}

// fileOf returns the file that mcp sync would leave a workload alone for.
func fileOf(w subjects.Workload) []byte {
	def := *w.Definition
	if w.Wanted() == subjects.WantedStopped {
		def.Active = new(false)
	}
	return def.TOML()
}
