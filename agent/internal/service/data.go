package service

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/volume"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Work accepts a stream on which one step of a snapshot, restore or migration is done.
func (m *Manager) Work(ctx context.Context, req subjects.WorkRequest) (none subjects.Empty, err error) {
	if err := plan.CheckEntry(subjects.ServiceEntry{Service: req.Service, Workload: req.Workload}); err != nil {
		return none, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	u := m.unit(req.Service)
	return none, bus.AcceptStream(ctx, m.cfg.Owner.Node, req.StreamRequest, func(ctx context.Context, s *bus.Stream) (int, error) {
		return 0, u.data.Work(ctx, req, files{u, s})
	})
}

// Undo brings back what a swap replaced, unless that is committed.
func (m *Manager) Undo(ctx context.Context, req subjects.UndoRequest) (none subjects.Empty, err error) {
	if err := spec.CheckName(req.Service); err != nil {
		return none, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	u := m.unit(req.Service)
	return none, u.data.Undo(ctx, req.Incoming, files{unit: u})
}

// files does the work that a service's data.Keeper allows.
type files struct {
	unit   *unit
	stream *bus.Stream
}

func (f files) CheckStopped() error {
	m := f.unit.node
	if _, r, _ := m.existing(f.unit.name); !r.IsStopped() {
		return subjects.Errorf(subjects.CodeRefused, "%s has not stopped on %s", f.unit.name, m.cfg.Owner.Node)
	}
	return nil
}

func (f files) Do(ctx context.Context, req subjects.WorkRequest) error {
	m, def := f.unit.node, req.Workload.Definition
	if req.Kind == subjects.WorkHook {
		return m.hook(ctx, def, def.Snapshot.Restore)
	}
	rt, v, err := m.volumesOf(ctx, req)
	if err != nil {
		return err
	}
	t := transfer{stream: f.stream, runtime: rt, volume: v, op: volume.Op{Kind: req.Kind, Excludes: req.Excludes}}
	switch req.Kind {
	case subjects.WorkSnapshot:
		return f.snapshot(ctx, def, t)
	case subjects.WorkSend:
		return f.send(ctx, t)
	case subjects.WorkReceive:
		return f.receive(ctx, req, t)
	}
	return rt.InVolume(ctx, v, t.op, nil, nil)
}

// snapshot keeps jobs from running between its command and its copy.
func (f files) snapshot(ctx context.Context, def *spec.Service, t transfer) error {
	m := f.unit.node
	release, err := m.holdJobs(ctx, def.Name)
	if err != nil {
		return err
	}
	defer release()
	if err := m.hook(ctx, def, def.Snapshot.Method); err != nil {
		return err
	}
	return t.snapshot(ctx, func(do func() error) error {
		defer release()
		return m.holdStill(ctx, def, do)
	})
}

// send waits for the jobs between its two passes, before the master has traffic wait.
func (f files) send(ctx context.Context, t transfer) error {
	release := func() {}
	defer func() { release() }()
	return t.send(ctx, func() (err error) {
		release, err = f.unit.node.holdJobs(ctx, f.unit.name)
		return err
	})
}

// receive waits for the jobs at its end, for the same reason.
func (f files) receive(ctx context.Context, req subjects.WorkRequest, t transfer) (err error) {
	if req.From != nil {
		err = f.fetchOffsite(ctx, req, t)
	} else {
		err = t.receive(ctx)
	}
	if err != nil {
		return err
	}
	release, err := f.unit.node.holdJobs(ctx, f.unit.name)
	release()
	return err
}

func (m *Manager) volumesOf(ctx context.Context, req subjects.WorkRequest) (runtime.Runtime, runtime.Volume, error) {
	var mounts []spec.Mount
	var image *subjects.Image
	kinds := map[bool]bool{}
	for _, c := range plan.Components(&req.Workload) {
		for _, mount := range c.Mounts() {
			listed := slices.ContainsFunc(mounts, func(o spec.Mount) bool { return o.Source == mount.Source })
			if listed || !slices.Contains(req.Volumes, mount.Source) {
				continue
			}
			mounts = append(mounts, mount)
			kinds[c.IsProcess()] = true
			if !c.IsProcess() {
				image = new(req.Workload.Images[c.Name])
			}
			if req.Kind == subjects.WorkVacant || req.Kind == subjects.WorkReceive {
				if err := m.unit(req.Service).paths.Ensure(c.Component); err != nil {
					return nil, runtime.Volume{}, err
				}
			}
		}
	}
	if len(kinds) > 1 || len(mounts) == 0 || len(mounts) != len(req.Volumes) {
		return nil, runtime.Volume{}, subjects.Errorf(subjects.CodeRefused,
			"%s must mount all of %s, and all in containers or all in processes", req.Service, strings.Join(req.Volumes, ", "))
	}
	if req.Kind == subjects.WorkSnapshot || req.From != nil || slices.ContainsFunc(mounts, mayBeFile) {
		mounts = append(mounts, spec.Mount{Source: volume.StageKey})
	}
	return m.volume(ctx, req.Service, image, mounts...)
}

func mayBeFile(m spec.Mount) bool {
	if !m.IsHostPath() {
		return false
	}
	info, err := os.Stat(m.Source)
	return err != nil || !info.IsDir()
}

// hook runs an "exec: COMMAND" of [snapshot]. Any other text is nothing to run.
func (m *Manager) hook(ctx context.Context, def *spec.Service, text string) error {
	args := spec.Command(text)
	if args == nil {
		return nil
	}
	component := cmp.Or(def.Snapshot.Component, append(def.Lasting(), def.Components...)[0].Name)
	if u, _, _ := m.existing(def.Name); u != nil {
		starting, cancel := context.WithTimeout(ctx, startWait)
		u.awaitReport(starting, func(i subjects.Instance) bool {
			return i.Component == component && i.State == subjects.StatePending
		})
		cancel()
	}
	c, inst, err := m.running(ctx, subjects.ComponentRequest{Service: def.Name, Component: component})
	if err != nil {
		return fmt.Errorf("run %s: %w", args[0], err)
	}
	rt, err := m.runtimeOf(c.IsProcess())
	if err != nil {
		return err
	}
	var last string
	stderr := &runtime.LineWriter{Emit: func(line []byte) error { last = string(line); return nil }}
	code, err := rt.Exec(ctx, inst.ID, runtime.Command{Args: args, Stderr: stderr})
	if err != nil {
		return err
	}
	if err := stderr.Flush(); err != nil {
		return err
	}
	if code != 0 {
		return fmt.Errorf("%s exited with code %d\n%.500s", args[0], code, m.unit(def.Name).secrets.Mask().Hide([]byte(last)))
	}
	return nil
}
