package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

func (a *app) logsCommand() *cobra.Command {
	var req subjects.LogsRequest
	var since string
	out := &logPrinter{w: bufio.NewWriter(os.Stdout)}
	cmd := &cobra.Command{
		Use: "logs SERVICE[/COMPONENT]", Short: "Print a service's output, with its components and replicas merged", Args: cobra.ExactArgs(1),
		Example: "  mcp logs notes -f\n  mcp logs notes/web -n 100 --since 10m", ValidArgsFunction: firstArg(a.completeTargets),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Service, req.Component, err = parseTarget(args[0]); err != nil {
				return err
			}
			if req.Since, err = parseSince(since); err != nil {
				return err
			}
			req.Node, out.json = a.node, a.json
			err = a.reach(cmd.Context(), req.Service, func(clients []*client.Client) error { return printLogs(cmd.Context(), clients, req, out) })
			if cmd.Context().Err() != nil && req.Follow { // that is how following ends
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&req.Follow, "follow", "f", false, "go on printing, across restarts and deploys")
	cmd.Flags().IntVarP(&req.Tail, "tail", "n", -1, "start with only this many of the last lines; -1 for all")
	cmd.Flags().StringVar(&since, "since", "", `only lines since a time, such as "10m", "2d" or "2030-01-31 14:00"`)
	cmd.Flags().BoolVarP(&out.timestamps, "timestamps", "t", false, "start each line with its time")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok && bad.GetFlag().Name == "tail" {
			return fmt.Errorf("-n is a number of lines here, not %q; for a node, use --node", bad.GetValue())
		}
		return err
	})
	return a.directly(a.reporting(cmd), "", "only the replica on this node")
}

// parseSince takes a length of time before now, or a time, which is local unless it says otherwise.
func parseSince(text string) (time.Time, error) {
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
	return time.Time{}, program.Usagef(`--since: %q is neither a length of time, such as "10m" or "2d", nor a time, such as "2030-01-31 14:00"`, text)
}

// A nodeLog is the stream of one node's lines.
type nodeLog struct {
	*bus.Stream
	node string
	err  error
}

// lines yields until the stored lines end, or the stream does.
func (l *nodeLog) lines(yield func(subjects.LogLine) bool) {
	for l.err == nil {
		var frame bus.Frame
		if frame, l.err = l.Next(); frame.Kind == subjects.FrameLive {
			return
		}
		var line subjects.LogLine
		if frame.Kind == subjects.FrameData && json.Unmarshal(frame.Data, &line) == nil {
			if line.Node = l.node; !yield(line) {
				return
			}
		}
	}
}

func printLogs(ctx context.Context, clients []*client.Client, req subjects.LogsRequest, out *logPrinter) error {
	w, _ := client.Call(ctx, clients[0], subjects.Show, subjects.ServiceRequest{Service: req.Service}) // it only decides the prefix
	var logs []*nodeLog
	var stored []iter.Seq[subjects.LogLine]
	for _, c := range clients {
		opened, streams, err := client.Open(ctx, c, subjects.Logs, &req, &req.StreamRequest)
		if err != nil {
			return err
		}
		for _, warning := range opened.Warnings {
			warn("%s", warning)
		}
		for i, s := range streams {
			defer s.Close()
			l := &nodeLog{Stream: s, node: opened.Nodes[i]}
			logs, stored = append(logs, l), append(stored, l.lines)
		}
	}
	out.nodes, out.components = len(logs) > 1, req.Component == "" && w.Definition != nil && len(w.Definition.Components) > 1
	for line := range last(subjects.MergeLogs(stored), req.Tail) {
		out.print(line, false)
	}
	errs := []error{out.w.Flush()}
	var following sync.WaitGroup
	for _, l := range logs {
		following.Go(func() {
			for line := range l.lines {
				out.print(line, true)
			}
		})
	}
	following.Wait()
	for _, l := range logs {
		if !errors.Is(l.err, io.EOF) {
			errs = append(errs, fmt.Errorf("the log from %s: %w", l.node, l.err))
		}
	}
	return errors.Join(errs...)
}

// last returns the last n of a sequence, or all of it if n is negative.
func last[T any](all iter.Seq[T], n int) iter.Seq[T] {
	if n < 0 {
		return all
	}
	var kept []T
	for v := range all {
		kept = append(kept, v)
		kept = kept[max(len(kept)-n, 0):]
	}
	return slices.Values(kept)
}

// A logPrinter names a line's component and node only if there are several.
type logPrinter struct {
	json, timestamps, components, nodes bool

	mu sync.Mutex
	w  *bufio.Writer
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
