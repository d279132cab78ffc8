package cli

import (
	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

func (a *app) deployCommand() *cobra.Command {
	var file string
	var req subjects.DeployRequest
	cmd := &cobra.Command{
		Use: "deploy [SERVICE[/COMPONENT]] [-f FILE]", Short: "Place, start and serve a service", Args: cobra.MaximumNArgs(1),
		Long: "Place, start and serve a service, from the services directory or a file. Image tags are resolved anew.\n" +
			"With a component's name, only that component is taken from the definition.",
		Example: "  mcp deploy notes\n  mcp deploy notes/web\n  mcp deploy -f notes.toml",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			service := ""
			if len(args) == 1 {
				service, req.Component, err = parseTarget(args[0])
			}
			switch {
			case err != nil:
			case file != "":
				req.Definition, err = loadFile(file, service)
			case service != "":
				req.Definition, err = a.loadNamed(service)
			default:
				err = program.Usagef("name a service, or a file with -f")
			}
			if err != nil {
				return err
			}
			return a.connected(cmd.Context(), func(c *client.Client) error {
				return change(cmd.Context(), a, c, subjects.Deploy, req.Definition.Name, req)
			})
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", `definition to deploy; "-" for stdin`)
	cmd.Flags().BoolVar(&req.KeepImages, "keep-images", false, "keep the recorded digest of each image whose name has not changed")
	return a.reporting(cmd)
}

func (a *app) undeployCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "undeploy SERVICE", Short: "Remove a service's routes, instances and certificates; its volumes stay", Args: cobra.ExactArgs(1),
		Example: "  mcp undeploy notes",
		RunE: func(cmd *cobra.Command, args []string) error {
			service, err := parseName(args[0])
			if err != nil {
				return err
			}
			return a.connected(cmd.Context(), func(c *client.Client) error {
				return change(cmd.Context(), a, c, subjects.Undeploy, service, subjects.ServiceRequest{Service: service})
			})
		},
	})
}
