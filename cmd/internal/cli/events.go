package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

func (a *app) eventsCommand() *cobra.Command {
	var r eventReader
	var since, command string
	cmd := &cobra.Command{
		Use: "events", Short: "Print events, or run a script for each", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		Long: "Print the stored events, oldest first. With --durable the master keeps your place, and --since only says " +
			"where a new one starts.\n" +
			"A script gets each event as JSON on its standard input. If it exits with anything but 0, it is tried again.",
		Example: "  mcp events --since 1h --severity warning\n  mcp events -f --service notes --json\n  mcp events -f " +
			"--kind alert --since 0s --durable pager --exec ./page.sh",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			r.req.Node, r.json = a.node, a.json
			if r.req.Since, err = parseMoment("--since", since); err != nil {
				return err
			}
			if err := checkFilter(r.req.EventFilter); err != nil {
				return err
			}
			if err := r.script.parse(command, cmd.Flags().Changed("exec")); err != nil {
				return err
			}
			if r.line.Profile, err = a.profile(); err != nil {
				return err
			}
			if _, _, err := client.Identity(r.line.Profile); err != nil { // following would try it for ever
				return err
			}
			defer r.line.Close()
			err = r.read(cmd.Context(), cmd.Flags().Changed("durable"))
			if cmd.Context().Err() != nil && r.follow { // that is how following ends
				return nil
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&r.follow, "follow", "f", false, "go on, also across restarts of the master")
	flags.StringVar(&since, "since", "", `only events since a time, such as "10m", "2d" or "2030-01-31 14:00"`)
	flags.StringVar(&r.req.Service, "service", "", "only this service's")
	flags.StringSliceVar(&r.req.Kinds, "kind", nil, `only these kinds, such as "node.down", or "node" for all that start with it`)
	flags.StringVar((*string)(&r.req.Severity), "severity", "", "only this and worse: info, warning or error")
	flags.StringVar(&r.durable, "durable", "", "resume where the last reader of this name stopped")
	flags.StringVar(&command, "exec", "", "a program, with its arguments, to run for each event")
	flags.IntVar(&r.script.tries, "tries", 6, "how often the program is run before an event is given up")
	flags.DurationVar(&r.script.timeout, "timeout", time.Minute, "how long the program may take")
	a.withNode(cmd, "n", "only this node's")
	for flag, complete := range map[string]cobra.CompletionFunc{
		"service":  a.completeServices,
		"kind":     cobra.FixedCompletions(subjects.EventKinds(), cobra.ShellCompDirectiveNoFileComp),
		"severity": cobra.FixedCompletions([]string{"info", "warning", "error"}, cobra.ShellCompDirectiveNoFileComp),
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, complete) // fails only for a flag that is missing
	}
	cmd.AddCommand(a.durableCommand())
	return a.reporting(cmd)
}

// checkFilter refuses what could never match, and so would look like a quiet fleet.
func checkFilter(f subjects.EventFilter) error {
	if !slices.Contains([]subjects.Severity{"", subjects.SeverityInfo, subjects.SeverityWarning, subjects.SeverityError},
		f.Severity) {
		return program.Usagef("--severity: %q is not info, warning or error", f.Severity)
	}
	for _, kind := range f.Kinds {
		if !slices.ContainsFunc(subjects.EventKinds(), func(known string) bool { return strings.HasPrefix(known+".", kind+".") }) {
			return program.Usagef("--kind: there is no kind %q; the kinds are %s", kind, strings.Join(subjects.EventKinds(), ", "))
		}
	}
	for _, name := range []string{f.Service, f.Node} {
		if _, err := parseName(name); name != "" && err != nil {
			return err
		}
	}
	return nil
}

// An eventReader is one run of mcp events.
type eventReader struct {
	line         client.Line
	req          subjects.EventsRequest
	follow, json bool
	script       script
	durable      string

	acked uint64 // where the master has the durable
	seen  int
}

func (r *eventReader) read(ctx context.Context, durable bool) error {
	if durable {
		d, err := insist(ctx, r, subjects.DurableOpen, subjects.DurableRequest{Name: r.durable})
		if err != nil {
			return err
		}
		r.acked, r.req.After = d.Seq, d.Seq
		if d.Seq > 0 {
			r.req.Since = time.Time{}
		}
	}
	for {
		page, err := insist(ctx, r, subjects.Events, r.req)
		if err != nil {
			return err
		}
		if page.Expired > 0 {
			warn("%d events were too old to keep, and are skipped", page.Expired)
		}
		for _, e := range page.Items {
			if err := r.handle(ctx, e); err != nil {
				return err
			}
		}
		if err := r.ack(ctx, page.Next, ""); err != nil {
			return err
		}
		r.req.After = page.Next
		if page.More {
			continue
		}
		if !r.follow {
			return r.finish()
		}
		r.req.Since, r.req.Wait = time.Time{}, true // what arrives from now on is news, whatever its node's clock says
	}
}

func (r *eventReader) finish() error {
	if r.seen == 0 && !r.json {
		fmt.Fprintln(os.Stderr, "There are no such events.")
	}
	if r.script.givenUp > 0 {
		return fmt.Errorf("the script failed on %d of %d events", r.script.givenUp, r.seen)
	}
	return nil
}

func (r *eventReader) handle(ctx context.Context, e subjects.StoredEvent) error {
	r.seen++
	line, err := json.Marshal(e)
	line = append(line, '\n')
	if err != nil {
		return err
	}
	if r.script.args == nil {
		if !r.json {
			line = fmt.Appendf(nil, "%s  %-7s  %-18s  %s: %s\n", e.Time.Local().Format(time.DateTime), oneLine(string(e.Severity)),
				oneLine(e.Kind), oneLine(cmp.Or(e.Actor, e.Source)), oneLine(e.Message))
		}
		_, err := os.Stdout.Write(line)
		return err
	}
	failure := r.script.run(ctx, e.Seq, line)
	switch {
	case failure != nil && ctx.Err() != nil:
		return ctx.Err()
	case failure != nil && e.Kind != subjects.EventConsumerFailed: // else each report would cause the next
		return r.ack(ctx, e.Seq, failure.Error())
	}
	return r.ack(ctx, e.Seq, "")
}

// ack is still sent after an interrupt, so that what is done is not done again.
func (r *eventReader) ack(ctx context.Context, seq uint64, failure string) error {
	if r.durable == "" || seq == r.acked {
		return nil
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(bus.AddressTimeout, cancel) })()
	_, err := insist(lingering, r, subjects.DurableAck, subjects.Ack{Name: r.durable, From: r.acked, To: seq, Failure: failure})
	r.acked = seq
	return err
}

// insist repeats a call for a reader that follows, until the master is back.
func insist[Req, Rep any](ctx context.Context, r *eventReader, call subjects.Call[Req, Rep], req Req) (Rep, error) {
	for told := false; ; told = true {
		rep, err := client.Ask(ctx, &r.line, call, req)
		if code := subjects.CodeOf(err); !r.follow || ctx.Err() != nil ||
			code != subjects.CodeUnreachable && code != subjects.CodeFailed {
			return rep, err
		} else if !told {
			warn("%v; trying again", err)
		}
		bus.Sleep(ctx, time.Second)
	}
}

var durableTable = table[subjects.Durable]{
	header: "NAME SEQ MOVED",
	row:    func(d subjects.Durable) []any { return []any{d.Name, d.Seq, ago(&d.Updated)} },
	empty:  "You have no durable. Make one with: mcp events --durable NAME",
}

func (a *app) durableCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "durable", Short: "List and remove your durables", Example: "  mcp events durable list"}
	cmd.AddCommand(
		listing(a, &cobra.Command{
			Use:     "list",
			Aliases: []string{"ls"},
			Short:   "List your durables",
			Example: "  mcp events durable list",
		}, subjects.DurableList, durableTable),
		&cobra.Command{
			Use:     "remove NAME",
			Aliases: []string{"rm"},
			Short:   "Forget a durable's place",
			Args:    cobra.ExactArgs(1),
			Example: "  mcp events durable remove pager",
			RunE: func(cmd *cobra.Command, args []string) error {
				_, err := ask(cmd.Context(), a, subjects.DurableRemove, subjects.DurableRequest{Name: args[0]})
				return err
			},
		})
	return cmd
}
