package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/volume"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// labelHelper has the id of the Engine that made a helper, which is new with each start of the agent.
const labelHelper = "mcp.helper"

// InVolume implements runtime.Runtime. It runs this very program, which must be
// static, in a container that has the volume and no network.
func (e *Engine) InVolume(ctx context.Context, v runtime.Volume, op volume.Op, in io.Reader, out io.Writer) error {
	// A write ends by its input's error, since a helper that is killed leaves its staged file.
	if op.Kind == volume.Write {
		ctx = context.WithoutCancel(ctx)
	}
	for i, m := range v.Mounts {
		op.Roots = append(op.Roots, volume.Root{Key: subjects.VolumeKey(m.Source), Dir: mountPoint(i)})
	}
	return e.inHelper(ctx, v, func(*container.HostConfig) {}, func(id string) error {
		return volume.DoInHelper(op, in, out, func(args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
			return e.Exec(ctx, id, runtime.Command{Args: args, Stdin: stdin, Stdout: stdout, Stderr: stderr})
		})
	})
}

// lowShares is an eighth of the processor time that a container gets by default, when they compete.
const lowShares = 128

// OnNode implements runtime.Runtime. Its helper has the node's root folder, and finds the volumes by their paths there.
// They are mounted as for any helper too, so that the engine has them ready.
func (e *Engine) OnNode(ctx context.Context, v runtime.Volume, in io.Reader, out, errOut io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	reachNode := func(host *container.HostConfig) {
		host.Binds = append(host.Binds, self+":"+volume.NodeProgram+":ro", "/:"+volume.NodeRoot)
		host.NetworkMode, host.CapAdd, host.CPUShares = spec.NetworkHost, []string{"SYS_CHROOT"}, lowShares
	}
	return e.inHelper(ctx, v, reachNode, func(id string) error {
		op := volume.Op{Path: volume.NodeRoot}
		for _, m := range v.Mounts {
			dir, err := e.pathOnNode(ctx, v.Service, m)
			if err != nil {
				return err
			}
			op.Roots = append(op.Roots, volume.Root{Key: subjects.VolumeKey(m.Source), Dir: dir})
		}
		arg, _ := json.Marshal(op)
		code, err := e.Exec(ctx, id, runtime.Command{Args: []string{volume.NodeProgram, string(arg)}, Stdin: in, Stdout: out, Stderr: errOut})
		if err == nil && code != 0 {
			return fmt.Errorf("the helper exited with code %d", code)
		}
		return err
	})
}

func (e *Engine) pathOnNode(ctx context.Context, service string, m spec.Mount) (string, error) {
	if m.IsHostPath() {
		return m.Source, nil
	}
	name := m.Source
	if !m.External() {
		name = e.scoped(service, name)
	}
	found, err := e.api.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
	return found.Volume.Mountpoint, plain(err)
}

// inHelper has a helper container for as long as work takes.
func (e *Engine) inHelper(ctx context.Context, v runtime.Volume, adjust func(*container.HostConfig), work func(id string) error) (err error) {
	lasting := context.WithoutCancel(ctx)
	id, err := e.createHelper(lasting, v, adjust)
	if err != nil {
		return err
	}
	defer func() {
		removeErr := e.removeHelper(lasting, id)
		err = cmp.Or(err, removeErr)
	}()
	if err := e.Start(ctx, id); err != nil {
		return fmt.Errorf("start a helper container, for which mcp-agent must be built with CGO_ENABLED=0: %w", err)
	}
	return work(id)
}

func mountPoint(i int) string { return volume.HelperVolume + "-" + strconv.Itoa(i) }

func (e *Engine) createHelper(ctx context.Context, v runtime.Volume, adjust func(*container.HostConfig)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	self, err := os.Executable()
	binds := []string{self + ":" + volume.HelperProgram + ":ro"}
	for i := 0; i < len(v.Mounts) && err == nil; i++ {
		var source string
		source, err = e.source(ctx, v.Service, v.Mounts[i])
		binds = append(binds, source+":"+mountPoint(i))
	}
	if err != nil {
		return "", err
	}
	labels := e.labels("")
	labels[labelHelper] = e.id
	config := &container.Config{Image: v.Image, Entrypoint: []string{volume.HelperProgram}, User: "0:0", WorkingDir: "/",
		Labels: labels, Healthcheck: &container.HealthConfig{Test: []string{"NONE"}}}
	host := &container.HostConfig{NetworkMode: spec.NetworkNone, SecurityOpt: []string{"label=disable"}, Binds: binds}
	if c := v.As; c != nil {
		config.User, host.GroupAdd, host.CapAdd, host.CapDrop = c.User, c.GroupAdd, c.CapAdd, c.CapDrop
	}
	adjust(host)
	created, err := e.api.ContainerCreate(ctx, client.ContainerCreateOptions{Name: newHelperName(), Config: config, HostConfig: host})
	return created.ID, plain(err)
}

func newHelperName() string { return "mcp-helper-" + strings.ToLower(rand.Text()[:8]) }

// removeHelper also removes the empty volumes that its image declared. Named ones always stay.
func (e *Engine) removeHelper(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	_, _ = e.api.ContainerKill(ctx, id, client.ContainerKillOptions{}) // podman's forced removal waits 10 s first
	_, err := e.api.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	return plain(ignoreMissing(err))
}

// SweepHelpers removes the helpers that an earlier agent of this node left.
func (e *Engine) SweepHelpers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	list, err := e.listContainers(ctx, client.ContainerListOptions{All: true, Filters: e.filter("").Add("label", labelHelper)})
	for _, c := range list.Items {
		if maker := c.Labels[labelHelper]; maker != "" && maker != e.id && e.owns(c.Labels, "") {
			err = errors.Join(err, e.removeHelper(ctx, c.ID))
		}
	}
	return err
}
