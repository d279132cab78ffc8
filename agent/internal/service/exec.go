package service

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// startWait is the most that a command waits for a component that is starting, as after a boot or a snapshot.
const startWait = 30 * time.Second

var errUncommitted = subjects.Errorf(subjects.CodeRefused,
	"its data is being replaced by a move or a restore, which the master must first finish or undo")

// Exec accepts a stream to a command beside a component's instance.
func (m *Manager) Exec(ctx context.Context, req subjects.ExecRequest) (none subjects.Empty, err error) {
	if len(req.Args) == 0 {
		return none, subjects.Errorf(subjects.CodeInvalid, "there is no command to run")
	}
	c, inst, err := m.running(ctx, req.ComponentRequest)
	if err != nil {
		return none, err
	}
	rt, err := m.runtimeOf(c.IsProcess())
	if err != nil {
		return none, err
	}
	if m.unit(req.Service).data.IsUncommitted() {
		return none, errUncommitted
	}
	return none, bus.AcceptStream(ctx, m.cfg.Owner.Node, req.StreamRequest, func(ctx context.Context, s *bus.Stream) (int, error) {
		return rt.Exec(ctx, inst.ID, commandOn(ctx, s, req))
	})
}

// commandOn connects a request's command to its stream.
func commandOn(ctx context.Context, s *bus.Stream, req subjects.ExecRequest) runtime.Command {
	cmd := runtime.Command{Args: req.Args, Stdout: s.Writer(subjects.FrameData), Stderr: s.Writer(subjects.FrameStderr)}
	sizes := make(chan subjects.Terminal, 1)
	if req.Terminal != nil {
		sizes <- *req.Terminal
		cmd.Sizes, cmd.Term = sizes, req.Term
	}
	cmd.Stdin = s.Reader(func(f bus.Frame) {
		var size subjects.Terminal
		if f.Kind == subjects.FrameResize && req.Terminal != nil && json.Unmarshal(f.Data, &size) == nil {
			select {
			case sizes <- size:
			case <-ctx.Done():
			}
		}
	})
	return cmd
}

// chooseComponent returns the one with a name. With none, that is the only one, or the only one that is not a job.
func chooseComponent(def *spec.Service, name string) (*spec.Component, error) {
	if lasting := def.Lasting(); name == "" && len(lasting) == 1 {
		name = lasting[0].Name
	} else if name == "" && len(def.Components) == 1 {
		name = def.Components[0].Name
	}
	if c := def.Component(name); c != nil {
		return c, nil
	}
	var names []string
	for _, c := range def.Components {
		names = append(names, c.Name)
	}
	return nil, subjects.Errorf(subjects.CodeInvalid, "name a component of %s (%s), as in %[1]s/%[3]s",
		def.Name, strings.Join(names, ", "), names[0])
}

// running returns a component and its instance. It waits for one that is about to start.
func (m *Manager) running(ctx context.Context, req subjects.ComponentRequest) (_ *spec.Component, none subjects.Instance, _ error) {
	w, err := m.Get(ctx, subjects.ServiceRequest{Service: req.Service})
	if err != nil {
		return nil, none, err
	}
	c, err := chooseComponent(w.Definition, req.Component)
	if err != nil {
		return nil, none, err
	}
	if c.IsJob() {
		return nil, none, subjects.Errorf(subjects.CodeRefused, "%s/%s is a job, and does not keep running; use mcp run", req.Service, c.Name)
	}
	u := m.unit(req.Service)
	starting, cancel := context.WithTimeout(ctx, startWait)
	defer cancel()
	u.awaitReport(starting, func(i subjects.Instance) bool {
		return i.Component == c.Name && i.State == subjects.StatePending && i.Started == nil && !i.CrashLoop
	})
	for _, i := range u.instances() {
		if i.Component == c.Name && i.Started != nil {
			return c, i, nil
		}
	}
	return nil, none, subjects.Errorf(subjects.CodeRefused, "%s/%s is not running; see mcp status %[1]s", req.Service, c.Name)
}
