package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

func (a *app) logsCommand() *cobra.Command {
	var req subjects.LogsRequest
	var since, until string
	out := &logPrinter{w: bufio.NewWriter(os.Stdout)}
	cmd := &cobra.Command{
		Use:   "logs SERVICE[/COMPONENT]",
		Short: "Print a service's output, with its components and replicas merged",
		Long: "Print a service's output in order of time, with its components and replicas merged.\n" +
			"That includes earlier revisions, jobs and the nodes that it has left, for as long as the nodes keep those logs.",
		Args: cobra.ExactArgs(1),
		Example: "  mcp logs notes -f\n  mcp logs notes/web -n 100 --since 10m\n  mcp logs notes --revision 7\n" +
			"  mcp logs notes --since 2d --until 1d --grep '(?i)error|timeout'",
		ValidArgsFunction: firstArg(a.completeTargets),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Service, req.Component, err = parseTarget(args[0]); err != nil {
				return err
			}
			if req.Since, err = parseMoment("--since", since); err != nil {
				return err
			}
			if req.Until, err = parseMoment("--until", until); err != nil {
				return err
			}
			if err := checkLogSelection(req, cmd.Flags().Changed("revision")); err != nil {
				return err
			}
			req.Node, out.json = a.node, a.json
			err = a.reach(cmd.Context(), req.Service, func(clients []*client.Client) error {
				return printLogs(cmd.Context(), clients, req, out)
			})
			if cmd.Context().Err() != nil && req.Follow { // that is how following ends
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&req.Follow, "follow", "f", false, "go on printing, across restarts, deploys and moves")
	cmd.Flags().IntVarP(&req.Tail, "tail", "n", -1, "start with only this many of the last lines; -1 for all")
	cmd.Flags().StringVar(&since, "since", "", `only lines since a time, such as "10m", "2d" or "2030-01-31 14:00"`)
	cmd.Flags().StringVar(&until, "until", "", "only lines up to such a time")
	cmd.Flags().IntVar(&req.Revision, "revision", 0, "only what was printed for this revision of mcp history")
	cmd.Flags().StringVar(&req.Grep, "grep", "", `only lines that match a regular expression; start it with "(?i)" to ignore case`)
	cmd.Flags().BoolVarP(&out.timestamps, "timestamps", "t", false, "start each line with its time")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && bad.GetFlag().Name == "tail" {
			return fmt.Errorf("-n is a number of lines here, not %q; for a node, use --node", bad.GetValue())
		}
		return err
	})
	return a.directly(a.reporting(cmd), "", "only the replica on this node")
}

func checkLogSelection(req subjects.LogsRequest, hasRevision bool) error {
	switch {
	case hasRevision && req.Revision < 1:
		return program.Usagef("--revision is a number from mcp history, such as 3")
	case req.Until.IsZero():
	case req.Follow:
		return program.Usagef("--until cannot go with --follow")
	case req.Until.Before(req.Since):
		return program.Usagef("--until is before --since, so no line can match; for the day before yesterday, write --since 2d --until 1d")
	}
	if _, err := req.Pattern(); err != nil {
		return program.Usagef("--grep: %v", err)
	}
	return nil
}

// parseMoment takes a length of time before now, or a time, which is local unless it says otherwise.
func parseMoment(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return time.Now().Add(-d), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Now().AddDate(0, 0, -int(days)), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, program.Usagef(`%s: %q is neither a length of time, such as "10m" or "2d", `+
		`nor a time, such as "2030-01-31 14:00"`, flag, text)
}

func printLogs(ctx context.Context, clients []*client.Client, req subjects.LogsRequest, out *logPrinter) error {
	w, _ := client.Call(ctx, clients[0], subjects.Show, subjects.ServiceRequest{Service: req.Service}) // it only decides the prefix
	logs, err := client.OpenLogs(ctx, req, clients...)
	if err != nil {
		return err
	}
	defer logs.Close()
	for _, warning := range logs.Warnings {
		warn("%s", warning)
	}
	out.nodes, out.components = logs.Nodes() > 1, req.Component == "" && w.Definition != nil && len(w.Definition.Components) > 1
	for line := range logs.Stored() {
		out.print(line, false)
	}
	if err := out.w.Flush(); err != nil {
		return err
	}
	if !req.Follow {
		return logs.Err()
	}
	return logs.Follow(ctx, func(line subjects.LogLine) { out.print(line, true) }, func(lost error) { warn("%v; waiting for it", lost) })
}

// A logPrinter names a line's component and node only if there are several.
type logPrinter struct {
	json, timestamps, components, nodes bool

	mu       sync.Mutex
	w        *bufio.Writer
	lastNode string
}

var (
	stdoutIsTerminal = isTerminal(os.Stdout)
	// colourOrControl finds what would drive a terminal. Only a colour is let through.
	colourOrControl = regexp.MustCompile(`\x1b\[[0-9;]*m|[\x00-\x08\x0a-\x1f\x7f-\x9f]`)
)

func (p *logPrinter) print(line subjects.LogLine, flush bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if flush {
		defer p.w.Flush()
	}
	if p.json {
		_ = json.NewEncoder(p.w).Encode(struct { // Flush has the error
			subjects.LogLine
			Text string `json:"text"`
		}{line, string(line.Text)})
		return
	}
	prefix := ""
	if p.timestamps {
		prefix = line.Time.Format("2006-01-02T15:04:05.000Z07:00 ")
	}
	p.nodes = p.nodes || p.lastNode != "" && line.Node != p.lastNode // it has moved
	p.lastNode = line.Node
	if p.nodes {
		prefix += line.Component + "@" + line.Node + " | "
	} else if p.components {
		prefix += line.Component + " | "
	}
	text := prefix + string(line.Text)
	if stdoutIsTerminal {
		text = colourOrControl.ReplaceAllStringFunc(text, func(s string) string {
			if strings.HasSuffix(s, "m") {
				return s
			}
			return string(unicode.ReplacementChar)
		})
	}
	fmt.Fprintln(p.w, text)
}
