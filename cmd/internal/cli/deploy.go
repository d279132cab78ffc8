package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/compose"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func (a *app) deployCommand() *cobra.Command {
	var files []string
	var dryRun bool
	var project compose.Options
	var req subjects.DeployRequest
	cmd := &cobra.Command{
		Use: "deploy [SERVICE[/COMPONENT]] [-f FILE]...", Short: "Place, start and serve a service", Args: cobra.MaximumNArgs(1),
		Long: "Place, start and serve a service, from the services directory, a definition or Compose files. Image tags are resolved anew.\n" +
			"With a component's name, only that component is taken from the definition.",
		Example: "  mcp deploy -f compose.yaml --route photos.example.com\n  mcp deploy notes\n  mcp deploy notes --set tag=v1.5.0\n" +
			"  mcp deploy notes/web\n  mcp deploy -f notes.toml --dry-run\n  mcp deploy notes --direct -n rift",
		ValidArgsFunction: firstArg(a.completeTargets),
	}
	vars := addSetFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f, component, err := a.fileToDeploy(args, files, project)
		if err != nil {
			return err
		}
		if dryRun && (a.direct || a.node != "") {
			return program.Usagef("--dry-run asks the master, so it cannot go with --direct or --node")
		}
		if f.vars, err = vars(); err != nil {
			return err
		}
		f.load()
		if f.err != nil {
			return f.err
		}

		req.Definition, req.Component, req.Vars = f.def, component, maps.Clone(f.vars)
		maps.DeleteFunc(req.Vars, func(name, value string) bool { return f.isCompose() && compose.LooksSecret(name, value) })
		if dryRun {
			return a.planDeploy(cmd.Context(), req, &f)
		}
		return a.deploy(cmd.Context(), req, &f)
	}
	cmd.Flags().StringArrayVarP(&files, "file", "f", nil, `a definition, with "-" for stdin; or a Compose file, repeated for overrides`)
	cmd.Flags().BoolVar(&req.KeepImages, "keep-images", false, keepImagesUsage)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, dryRunUsage)
	cmd.Flags().BoolVarP(&req.Confirmed, "yes", "y", false, "Compose: let it open its ports on the only node, though that has a public address")
	addProjectFlags(cmd, &project)
	cmd = a.directly(a.reporting(cmd), "n", "for a Compose file, its node; with --direct, the node to talk to (default: those that have it)")
	addFreshFlag(cmd, &req.Fresh)
	return cmd
}

// fileToDeploy also takes --node for a Compose file, unless that goes with --direct.
func (a *app) fileToDeploy(args, files []string, project compose.Options) (f definitionFile, component string, err error) {
	if len(args) == 1 {
		if f.service, component, err = parseTarget(args[0]); err != nil {
			return f, "", err
		}
	}
	switch {
	case len(files) > 0 && !slices.ContainsFunc(files, compose.IsFile): // as with any flag, the last counts
		f.path, files = files[len(files)-1], nil
	case len(files) > 0:
		f.path, files = files[0], files[1:]
	case f.service != "":
		f, err = a.findNamed(f.service)
	default:
		err = program.Usagef("name a service, or a file with -f")
	}
	if err != nil {
		return f, "", err
	}
	if f.isCompose() && !a.direct {
		project.Node, a.node = a.node, ""
	}
	err = f.asProject(project, files)
	return f, component, err
}

func (a *app) deploy(ctx context.Context, req subjects.DeployRequest, f *definitionFile) error {
	def := req.Definition
	if a.direct {
		a.node = cmp.Or(a.node, def.Node)
	} else if err := a.buildForDeploy(ctx, f, req.Component); err != nil {
		return err
	}
	err := a.reachToChange(ctx, def.Name, func(clients []*client.Client) (err error) {
		for _, c := range clients {
			if err := client.SendFiles(ctx, c, def, f.bundles); err != nil {
				return err
			}
		}
		if a.direct && len(f.secrets) > 0 {
			warn("only the master takes new values of secrets, so the node keeps those that it has")
		} else if req.Secrets, err = sealSecrets(ctx, clients[0], f.secrets); err != nil {
			return err
		}
		_, err = change(ctx, a, subjects.Deploy, def.Name, req, clients...)
		if subjects.CodeOf(err) == subjects.CodeUnconfirmed {
			if err := a.confirmEdge(ctx, err); err != nil {
				return err
			}
			req.Confirmed = true
			_, err = change(ctx, a, subjects.Deploy, def.Name, req, clients...)
		}
		return err
	})
	if err == nil {
		a.setActive(def.Name, true)
	}
	if err != nil && f.isCompose() && strings.Contains(err.Error(), "exited with code 0 before") {
		return fmt.Errorf("%w\nIf it is meant to run to its end, give that service x-mcp: {once: true}", err)
	}
	return err
}

// confirmEdge asks whether a service may go to a public machine, for which the master has given the reason.
func (a *app) confirmEdge(ctx context.Context, reason error) error {
	if a.json || !isTerminal(os.Stdin) {
		return fmt.Errorf("%w\nTo serve a port over HTTPS instead, add --route. To go on as it is, add --yes, or name the node with --node", reason)
	}
	fmt.Fprintln(os.Stderr, program.Printable(reason.Error()))
	return confirmChange(ctx)
}

func sealSecrets(ctx context.Context, c *client.Client, values map[string][]byte) (sealed []subjects.SealedSecret, _ error) {
	if len(values) == 0 {
		return nil, nil
	}
	master, err := client.Call(ctx, c, subjects.SealKey, subjects.Empty{})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		secret := subjects.SealedSecret{Name: name}
		if secret.Sealed, err = bus.Seal(master, subjects.SealSecret(name), values[name]); err != nil {
			return nil, err
		}
		sealed = append(sealed, secret)
	}
	return sealed, nil
}

const (
	keepImagesUsage = "keep the recorded digest of each image whose name has not changed"
	dryRunUsage     = "print the plan as a diff, and change nothing"
)

// planDeploy fails if the deploy would be refused.
func (a *app) planDeploy(ctx context.Context, req subjects.DeployRequest, f *definitionFile) error {
	var plan subjects.Plan
	req.CheckImages = true
	err := a.connected(ctx, func(c *client.Client) (err error) {
		plan, err = preview(ctx, c, req, f)
		return err
	})
	if err != nil {
		return err
	}
	if plan.Images == nil && !req.KeepImages && slices.ContainsFunc(req.Definition.Components, spec.Component.FollowsTag) {
		warn("the master is too old to say whether a tag has moved, which the deploy would take")
	}
	errs := []error{show(a, plan, printPlan)}
	for _, claim := range slices.Sorted(maps.Keys(plan.Owners)) {
		errs = append(errs, subjects.Taken(claim, plan.Owners[claim]))
	}
	if plan.Problem != "" {
		errs = append(errs, errors.New(plan.Problem))
	}
	return errors.Join(errs...)
}

// preview sends the files first, since the master makes their diff. It drops those that no revision comes to have.
func preview(ctx context.Context, c *client.Client, req subjects.DeployRequest, f *definitionFile) (none subjects.Plan, err error) {
	if err := client.SendFiles(ctx, c, req.Definition, f.bundles); err != nil {
		return none, err
	}
	if req.Secrets, err = sealSecrets(ctx, c, f.secrets); err != nil {
		return none, err
	}
	return client.Call(ctx, c, subjects.PlanDeploy, req)
}

func printPlan(p subjects.Plan) {
	action := p.Action
	if action == subjects.ActionNone {
		action = "unchanged"
	}
	images := ""
	for _, image := range p.Images {
		if image.Moved != "" {
			images += fmt.Sprintf("The image of %s, %s, has moved from %s to %.19s.\n", image.Component, image.Image, image.Running, image.Moved)
		} else if image.Problem != "" {
			images += fmt.Sprintf("The image of %s, %s, may have moved: %s\n", image.Component, image.Image, image.Problem)
			action = strings.Replace(action, "unchanged", "the same definition", 1)
		}
	}
	if len(p.Nodes) > 0 {
		action += " on " + strings.Join(p.Nodes, ", ")
	}
	fmt.Print(program.Printable(p.Service + ": " + action + "\n" + p.Diff + images))
}
