package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

var routeTable = table[subjects.NodeRoute]{
	header: "NODE URL MODE ACCESS SERVICE BACKEND CERT-EXPIRES RULES",
	row: func(r subjects.NodeRoute) []any {
		access, backend := "internal", cmp.Or(strings.Join(r.Nodes, ","), "instance")
		if r.Public {
			access = "public"
		}
		if r.Backend != nil {
			backend = r.Backend.Address()
		} else if r.RedirectTo != "" {
			backend = "redirect to " + r.RedirectTo
		}
		return []any{r.Node, cmp.Or(r.URL, config.Join(r.Hostname, r.Port)+r.Path), r.Mode, access, r.Service, backend,
			expiry(r.CertExpires), strings.Join(rulesOf(r.Route), " ")}
	},
	note: func(r subjects.NodeRoute) string {
		return noteOn(r.Label()+" on "+r.Node, cmp.Or(r.Problem, certNote(r.CertSource, r.CertProblem)))
	},
	node:  func(r subjects.NodeRoute) string { return r.Node },
	empty: "There are no routes.",
}

// rulesOf names a route's rules, in the order in which a request meets them.
func rulesOf(r subjects.Route) (rules []string) {
	add := func(isSet bool, rule string) {
		if isSet {
			rules = append(rules, rule)
		}
	}
	addList := func(key string, values []string) {
		const most = 3
		if len(values) > most {
			values = append(values[:most:most], fmt.Sprint("+", len(values)-most))
		}
		add(len(values) > 0, key+"="+strings.Join(values, ","))
	}
	addList("from", r.From)
	addList("allow", r.Allow)
	add(r.RateLimit != "", "rate_limit="+r.RateLimit)
	add(r.Maintenance != nil, "maintenance")
	add(r.MaxBody != 0, "max_body="+r.MaxBody.String())
	if a := r.Auth; a != nil {
		add(a.Basic != "", "basic="+a.Basic)
		add(a.Forward != "", "forward="+a.Forward)
		add(a.OIDC != "", "oidc="+a.OIDC)
		addList("users", a.Users)
		addList("groups", a.Groups)
		addList("except", a.Except)
	}
	add(r.StripPath, "strip_path")
	add(r.Compress, "compress")
	addList("headers", slices.Sorted(maps.Keys(r.Headers)))
	return rules
}

const backendHelp = "The backend must speak HTTPS with a certificate that verifies, at an address in the master's " +
	"[edge] backend_cidrs."

func (a *app) routeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "route", Short: "Look after the routes of nodes' proxies", Example: "  mcp route list"}
	cmd.AddCommand(
		listing(a, &cobra.Command{
			Use:     "list",
			Aliases: []string{"ls"},
			Short:   "List what each node's proxy serves",
			Example: "  mcp route list -n rift",
		}, subjects.RouteList, routeTable),
		a.addRouteCommand(true, &cobra.Command{
			Use:   "add HOSTNAME -n NODE",
			Short: "Have a node serve, to internal clients, something that mcp does not run",
			Example: "  mcp route add nas.svc.mcp.internal -n rift --backend-hostname 192.168.1.9 --backend-port 5001 " +
				"--backend-ca nas.pem",
		}),
		a.removeRouteCommand("  mcp route remove nas.svc.mcp.internal -n rift"))
	return cmd
}

// addRouteCommand completes a command that sets up a manual route.
func (a *app) addRouteCommand(internal bool, cmd *cobra.Command) *cobra.Command {
	var caFile string
	route := subjects.Route{Internal: internal, Backend: new(subjects.Backend)}
	cmd.Args, cmd.Long, cmd.ValidArgsFunction = cobra.ExactArgs(1), cmd.Short+".\n"+backendHelp, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		route.Hostname, route.On = args[0], a.node
		switch {
		case route.Backend.Hostname == "":
			return program.Usagef("--backend-hostname is required")
		case bus.CheckAddress(route.Backend.Hostname) == nil:
			return program.Usagef("--backend-hostname takes no port; give that with --backend-port")
		case internal && a.node == "":
			return program.Usagef("--node is required")
		case caFile != "":
			ca, err := tomlfile.Read(caFile)
			if err != nil || !bytes.Contains(ca, []byte("BEGIN CERTIFICATE")) || bytes.Contains(ca, []byte("PRIVATE KEY")) {
				return program.Usagef("--backend-ca: %v", cmp.Or(err, fmt.Errorf("%s must hold certificates in PEM, and no key", caFile)))
			}
			route.Backend.CA = strings.TrimPrefix(string(ca), "\ufeff")
		}
		return changeFleet(cmd.Context(), a, subjects.RouteAdd, route)
	}
	cmd.Flags().IntVar(&route.Port, "port", spec.HTTPSPort, "the port to serve it on")
	cmd.Flags().StringVar(&route.Backend.Hostname, "backend-hostname", "", "the backend's name or IP")
	cmd.Flags().IntVar(&route.Backend.Port, "backend-port", spec.HTTPSPort, "the backend's port")
	cmd.Flags().StringVar(&route.Backend.ServerName, "backend-server-name", "",
		"the name in the backend's certificate (default: its hostname)")
	cmd.Flags().StringVar(&caFile, "backend-ca", "",
		"file with the root to trust (default: the cluster's and the node's own roots)")
	if internal {
		return a.withNode(a.reporting(cmd), "n", "the node that serves it")
	}
	return a.withNode(a.reporting(cmd), "n", "the edge that serves it (default: every edge)")
}

func (a *app) removeRouteCommand(example string) *cobra.Command {
	var port int
	cmd := &cobra.Command{
		Use: "remove HOSTNAME", Aliases: []string{"rm"}, Short: "Remove a route that was set up by hand", Args: cobra.ExactArgs(1),
		Example: example, ValidArgsFunction: firstArg(a.completeRoutes),
		RunE: func(cmd *cobra.Command, args []string) error {
			return changeFleet(cmd.Context(), a, subjects.RouteRemove, subjects.Route{Hostname: args[0], Port: port, On: a.node})
		},
	}
	cmd.Flags().IntVar(&port, "port", spec.HTTPSPort, "the port that it is served on")
	return a.withNode(a.reporting(cmd), "n", "only if this node serves it")
}
