// Package cli is the mcp command: flags in, text out. Results go to stdout, and
// everything else to stderr.
package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

// An app is one run of the CLI.
type app struct {
	configPath string
	json       bool
	direct     bool
	node       string
	profile    func() (*config.Profile, error)
}

// Root returns the mcp command.
func Root() *cobra.Command {
	a := new(app)
	a.profile = sync.OnceValues(func() (*config.Profile, error) {
		p, notices, err := config.LoadProfile(a.configPath)
		printNotices(notices)
		return p, err
	})
	root := &cobra.Command{Use: "mcp", Short: "Run services on your own machines"}
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "profile (default: $MCP_CONFIG, then ~/.config/mcp/mcp.toml)")
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Change services", a.deployCommand(), a.syncCommand(), a.startCommand(), a.stopCommand(), a.restartCommand(),
		a.rollbackCommand(), a.maintenanceCommand(), a.undeployCommand(), a.purgeCommand(), a.adoptCommand())
	group("Look at services", a.listCommand(), a.psCommand(), a.statusCommand(), a.showCommand(), a.historyCommand(),
		a.logsCommand(), a.jobCommand(), a.outdatedCommand())
	group("Watch the fleet", a.uiCommand(), a.eventsCommand(), a.alertsCommand(), a.topCommand(), a.doctorCommand())
	group("Work in a service", a.execCommand(), a.forwardCommand(), a.runCommand(), a.pushCommand(), a.pullCommand())
	group("Look after data", a.snapshotCommand(), a.restoreCommand(), a.migrateCommand(), a.repositoryCommand())
	group("Supply images and secrets", a.buildCommand(), a.imageCommand(), a.registryCommand(), a.secretCommand())
	group("Write definitions", a.editCommand(), a.validateCommand(), a.importCommand())
	group("Run the fleet", a.initCommand(), a.nodeCommand(), a.agentCommand(), a.masterCommand(), a.edgeCommand(),
		a.routeCommand(), a.dnsCommand(), a.certCommand(), a.caCommand(), a.userCommand(), a.loginCommand(), a.contextCommand(),
		a.devCommand())
	return root
}

func printNotices(notices []tomlfile.Problem) {
	for _, notice := range notices {
		fmt.Fprintln(os.Stderr, "notice:", notice)
	}
}

// reporting gives a command the flag --json.
func (a *app) reporting(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// connected runs do with a connection.
func (a *app) connected(ctx context.Context, do func(*client.Client) error) error {
	p, err := a.profile()
	if err != nil {
		return err
	}
	c, err := client.Dial(ctx, p)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := do(c); err != nil {
		return err
	}
	client.Refresh(ctx, c, p)
	return nil
}

// ask makes one call to the master.
func ask[Req, Rep any](ctx context.Context, a *app, call subjects.Call[Req, Rep], req Req) (rep Rep, err error) {
	err = a.connected(ctx, func(c *client.Client) (err error) {
		rep, err = client.Call(ctx, c, call, req)
		return err
	})
	return rep, err
}

func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "warning:", program.Printable(fmt.Sprintf(format, args...)))
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// prompt asks a question and returns the answer in lower case. An interrupt or the end of input is no answer.
func prompt(ctx context.Context, question string) (answer string, ok bool) {
	fmt.Fprint(os.Stderr, question)
	lines := make(chan string, 1)
	go func() { // ends with a line, or with the program
		defer close(lines)
		if input := bufio.NewScanner(os.Stdin); input.Scan() {
			lines <- input.Text()
		}
	}()
	select {
	case answer, ok = <-lines:
	case <-ctx.Done():
	}
	if !ok || !isTerminal(os.Stdin) {
		fmt.Fprintln(os.Stderr)
	}
	return strings.ToLower(strings.TrimSpace(answer)), ok
}
