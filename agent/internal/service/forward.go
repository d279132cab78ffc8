package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"syscall"

	"github.com/metacircular/mcp/agent/internal/forward"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Forward accepts a stream that is one connection to a port of a component's instance.
func (m *Manager) Forward(ctx context.Context, req subjects.ForwardRequest) (none subjects.Empty, err error) {
	if err := spec.CheckPort(req.Port); err != nil {
		return none, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	c, inst, err := m.running(ctx, req.ComponentRequest)
	if err != nil {
		return none, err
	}
	if m.unit(req.Service).data.IsUncommitted() {
		return none, errUncommitted
	}
	return none, bus.AcceptStream(ctx, m.cfg.Owner.Node, req.StreamRequest, func(ctx context.Context, s *bus.Stream) (int, error) {
		conn, err := m.dial(ctx, c, inst, req.Port)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return 0, subjects.Errorf(subjects.CodeNotFound, "nothing in %s/%s listens on port %d", req.Service, c.Name, req.Port)
		}
		if err != nil {
			return 0, fmt.Errorf("connect to port %d of %s/%s: %w", req.Port, req.Service, c.Name, err)
		}
		defer conn.Close()
		if req.Try {
			return 0, nil
		}
		return 0, carry(ctx, s, conn)
	})
}

func (m *Manager) dial(ctx context.Context, c *spec.Component, inst subjects.Instance, port int) (net.Conn, error) {
	if c.IsProcess() || c.Network == spec.NetworkHost {
		return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort("localhost", strconv.Itoa(port)))
	}
	return m.dialers.Dial(ctx, forward.Run{ID: inst.ID, Started: *inst.Started}, port)
}

// carry copies between a stream and a connection, until both sides have ended.
func carry(ctx context.Context, s *bus.Stream, conn net.Conn) error {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		_, _ = io.Copy(conn, s.Reader(nil)) // a failure shows in the other direction too
		_ = hop.CloseWrite(conn)
	})
	_, _ = io.Copy(s.Writer(subjects.FrameData), conn) // the client learns of a reset as of any other end
	return s.Send(subjects.FrameEOF, nil)
}
