// Package program is what the three commands share: exit codes, signals, logs and the version.
package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

// The exit codes beside 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

// An Exit is an error that only sets the exit code: all has been said.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// Usagef returns the error for bad usage or a bad file.
func Usagef(format string, args ...any) error {
	return subjects.Errorf(subjects.CodeInvalid, format, args...)
}

// Main runs a command and exits. The first interrupt ends its context, and a second ends the program.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)
	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, Version()
	root.AddCommand(versionCommand(root.Name()))
	root.InitDefaultCompletionCmd()
	started := false
	mark(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if exit, ok := errors.AsType[Exit](err); ok || err == nil {
		os.Exit(int(exit))
	}
	problems, badFile := errors.AsType[tomlfile.Problems](err)
	if badFile && problems.Error() == err.Error() {
		fmt.Fprintln(os.Stderr, Printable(err.Error())) // bare, for editors to follow
	} else {
		fmt.Fprintf(os.Stderr, "%s: %s\n", cmd.CommandPath(), Printable(strings.TrimSpace(err.Error())))
	}
	if !started {
		fmt.Fprintf(os.Stderr, "Usage: %s\nSee: %s --help\n", cmd.UseLine(), cmd.CommandPath())
	}
	if !started || badFile || subjects.CodeOf(err) == subjects.CodeInvalid {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailed)
}

// mark has every command note that it started, which tells its errors from cobra's about usage.
func mark(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else if cmd.HasParent() { // else cobra takes "mcp node lsit" for a request for help
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		mark(sub, started)
	}
}

// Printable keeps text from a node or a definition from driving the terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Logger returns a daemon's log.
func Logger(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}
