package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func (a *app) forwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forward SERVICE[/COMPONENT] [LOCAL:]PORT",
		Short: "Bring a port of a container to this machine",
		Args:  cobra.ExactArgs(2),
		Long: "Listen on a port of this machine's loopback, and pass each connection on to a TCP port of a container, until Ctrl-C.\n" +
			"The port needs no route, and may be one that the app has open only on its own localhost. With LOCAL 0, a free port is chosen.",
		Example:           "  mcp forward notes/db 5432\n  mcp forward notes/web 8080:80",
		ValidArgsFunction: firstArg(a.completeTargets),
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var req subjects.ForwardRequest
		req.Node = a.node
		if req.Service, req.Component, err = parseTarget(args[0]); err != nil {
			return err
		}
		local, remote, err := parseForward(args[1])
		if err != nil {
			return err
		}
		req.Port = remote
		ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: local})
		if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EACCES) {
			return fmt.Errorf("%w; choose another local port, as in: mcp forward %s 0:%d", err, args[0], remote)
		}
		if err != nil {
			return err
		}
		defer ln.Close()
		return a.connected(cmd.Context(), func(c *client.Client) error {
			if err := tryForward(cmd.Context(), c, req); err != nil {
				return err
			}
			fmt.Printf("Forwarding %s to port %d of %s. Press Ctrl-C to stop.\n", ln.Addr(), remote, args[0])
			return serveForward(cmd.Context(), c, req, ln)
		})
	}
	return a.withNode(cmd, "n", "the replica on this node (default: the first)")
}

func parseForward(text string) (local, remote int, _ error) {
	localText, remoteText, hasLocal := strings.Cut(text, ":")
	if !hasLocal {
		remoteText = localText
	}
	local, localErr := strconv.Atoi(localText)
	remote, remoteErr := strconv.Atoi(remoteText)
	if localErr != nil || remoteErr != nil || spec.CheckPort(remote) != nil || local != 0 && spec.CheckPort(local) != nil {
		return 0, 0, program.Usagef("%q is not a TCP port such as 5432, or LOCAL:PORT such as 8080:80", text)
	}
	return local, remote, nil
}

// tryForward only warns of a port that is closed, since the app may yet open it.
func tryForward(ctx context.Context, c *client.Client, req subjects.ForwardRequest) error {
	req.Try = true
	_, streams, err := client.Open(ctx, c, subjects.Forward, &req, &req.StreamRequest)
	if err != nil {
		return err
	}
	defer streams[0].Close()
	_, err = streams[0].Next()
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case subjects.CodeOf(err) == subjects.CodeNotFound:
		fmt.Fprintln(os.Stderr, "warning:", err)
		return nil
	}
	return err
}

// serveForward returns when ctx ends, or the connection to the master does.
func serveForward(ctx context.Context, c *client.Client, req subjects.ForwardRequest, ln *net.TCPListener) error {
	var carrying sync.WaitGroup
	defer carrying.Wait()
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(serving, func() { ln.Close() })
	for {
		conn, err := ln.AcceptTCP()
		if ctx.Err() != nil {
			return nil // Ctrl-C is how it is meant to end
		}
		if err != nil {
			return cmp.Or(context.Cause(serving), err)
		}
		carrying.Go(func() {
			defer conn.Close()
			err := forwardConn(serving, c, req, conn)
			if c.IsClosed() {
				stop(subjects.Errorf(subjects.CodeUnreachable, "the connection to the fleet was lost; run it again"))
			} else if err != nil && serving.Err() == nil {
				fmt.Fprintln(os.Stderr, "warning:", err)
			}
		})
	}
}

func forwardConn(ctx context.Context, c *client.Client, req subjects.ForwardRequest, conn *net.TCPConn) error {
	_, streams, err := client.Open(ctx, c, subjects.Forward, &req, &req.StreamRequest)
	if err != nil {
		return err
	}
	s := streams[0]
	defer s.Close()
	go func() { // it ends with the connection
		_, _ = io.Copy(s.Writer(subjects.FrameData), conn) // the loop below reports a broken stream
		_ = s.Send(subjects.FrameEOF, nil)
	}()
	for {
		frame, err := s.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case frame.Kind == subjects.FrameEOF:
			_ = conn.CloseWrite() // the client may have left
		default:
			if _, err := conn.Write(frame.Data); err != nil {
				return nil // the client has left
			}
		}
	}
}
