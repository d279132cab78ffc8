// Package engine runs containers on podman or Docker, through the API that both
// serve. It leaves restarts, health checks and the choice of ports to the agent,
// because the two engines disagree about all three.
package engine

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/bus"
)

// The labels by which containers, networks and volumes are recognised.
const (
	labelCluster   = "mcp.cluster"
	labelNode      = "mcp.node"
	labelService   = "mcp.service"
	labelComponent = "mcp.component"
	labelMarks     = "mcp.marks"
	// labelOwnSubnet is on a network that was made with its subnet stated.
	labelOwnSubnet = "mcp.subnet"
)

const (
	// queryTimeout and changeTimeout keep an engine that hangs from hanging the agent.
	queryTimeout  = 15 * time.Second
	changeTimeout = 2 * time.Minute
)

// An Engine is a podman or Docker socket.
type Engine struct {
	api       *client.Client
	transport *transport
	owner     runtime.Owner
	id        string
	// store is podman's, once it has been asked.
	store atomic.Pointer[store]
	// adopted has the runtime.Marks of containers that cannot be labelled, by id.
	adopted sync.Map
	// networks is locked for writing while unused networks are removed, and for
	// reading from making a network until a container is on it.
	networks sync.RWMutex

	hearing   hearing
	processes processes
}

// New returns the engine at a unix:// URL, which need not be listening yet.
func New(socket string, owner runtime.Owner) (*Engine, error) {
	api, transport, err := connect(socket)
	if err != nil {
		return nil, fmt.Errorf("engine socket %s: %w", socket, err)
	}
	return &Engine{api: api, transport: transport, owner: owner, id: rand.Text()}, nil
}

// Close drops the connections to the engine.
func (e *Engine) Close() error {
	e.transport.CloseIdleConnections()
	return nil
}

// Kind asks the engine whether it is Podman or Docker.
func (e *Engine) Kind(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	dialect, err := e.transport.dialect(ctx) // not its version, for which podman first asks the package manager
	if dialect.podman {
		return Podman, err
	}
	return Docker, err
}

// Ping checks that the engine answers.
func (e *Engine) Ping(ctx context.Context) error {
	_, err := e.api.Ping(ctx, client.PingOptions{})
	return err
}

// Start implements runtime.Runtime.
func (e *Engine) Start(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	asked := time.Now()
	err := whenAddressIsFree(ctx, func() error {
		_, err := e.api.ContainerStart(ctx, id, client.ContainerStartOptions{})
		return plain(err)
	})
	if err != nil {
		return err
	}
	e.hearing.started(asked, time.Now())
	return nil
}

// Stop implements runtime.Runtime.
func (e *Engine) Stop(ctx context.Context, id string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+changeTimeout)
	defer cancel()
	_, err := e.api.ContainerStop(ctx, id, client.ContainerStopOptions{Timeout: new(int(math.Ceil(grace.Seconds())))})
	return plain(ignoreMissing(err))
}

// Pause freezes a container, which not every set-up can.
func (e *Engine) Pause(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	_, err := e.api.ContainerPause(ctx, id, client.ContainerPauseOptions{})
	return plain(err)
}

// Unpause undoes Pause.
func (e *Engine) Unpause(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err := e.api.ContainerUnpause(ctx, id, client.ContainerUnpauseOptions{})
	return plain(err)
}

// Remove implements runtime.Runtime.
func (e *Engine) Remove(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	_, err := e.api.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true})
	// Docker goes on with a removal whose caller has left, and refuses a second one meanwhile.
	for errdefs.IsConflict(err) && strings.Contains(err.Error(), "already in progress") && bus.Sleep(ctx, silentPoll) {
		_, err = e.api.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true})
	}
	err = ignoreMissing(err)
	if err == nil {
		e.adopted.Delete(id)
	}
	return plain(err)
}

// List implements runtime.Runtime.
func (e *Engine) List(ctx context.Context, service string) ([]runtime.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	list, err := e.listContainers(ctx, client.ContainerListOptions{All: true, Filters: e.filter(service)})
	if err != nil {
		return nil, plain(err)
	}
	var ids []string
	for _, item := range list.Items {
		ids = append(ids, item.ID)
	}
	for id, marks := range e.adopted.Range {
		if marks.(runtime.Marks).Service == service {
			ids = append(ids, id.(string))
		}
	}
	var instances []runtime.Instance
	var pids []int
	for _, id := range ids {
		found, err := e.api.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
		if halfRemovedID(err) == id && e.Remove(ctx, id) == nil { // an adopted one, which the list did not have
			continue
		} else if errdefs.IsNotFound(err) || hasJustGone(err) {
			continue
		} else if err != nil {
			return nil, plain(err)
		}
		instances = append(instances, e.instanceOf(found.Container))
		if found.Container.State.Running {
			pids = append(pids, found.Container.State.Pid)
		}
	}
	e.processes.set(service, pids)
	return instances, nil
}

func (e *Engine) instanceOf(c container.InspectResponse) runtime.Instance {
	inst := runtime.Instance{ID: c.ID, Running: c.State.Running || c.State.Paused, ExitCode: c.State.ExitCode,
		Paused: c.State.Paused, OutOfMemory: c.State.OOMKilled}
	// An instance with unreadable marks matches nothing, and so is replaced.
	_ = json.Unmarshal([]byte(c.Config.Labels[labelMarks]), &inst.Marks)
	if marks, ok := e.adopted.Load(c.ID); ok {
		inst.Marks = marks.(runtime.Marks)
	}
	if started, err := time.Parse(time.RFC3339Nano, c.State.StartedAt); err == nil && !started.IsZero() {
		inst.Started = started.UTC()
	}
	// After a power cut podman has no time of the exit, or has the code -1.
	if finished, err := time.Parse(time.RFC3339Nano, c.State.FinishedAt); err == nil && !finished.IsZero() && c.State.ExitCode >= 0 {
		inst.Finished = finished.UTC()
	}
	inst.Volumes = map[string]string{}
	for _, m := range c.Mounts {
		if m.Name != "" {
			inst.Volumes[path.Clean(m.Destination)] = m.Name
		}
	}
	return inst
}

// labels marks something as this node's, and as a service's unless that is empty.
func (e *Engine) labels(service string) map[string]string {
	labels := map[string]string{labelCluster: e.owner.Cluster, labelNode: e.owner.Node}
	if service != "" {
		labels[labelService] = service
	}
	return labels
}

func (e *Engine) filter(service string) client.Filters {
	filters := make(client.Filters)
	for key, value := range e.labels(service) {
		filters.Add("label", key+"="+value)
	}
	return filters
}

func (e *Engine) owns(labels map[string]string, service string) bool {
	return labels[labelCluster] == e.owner.Cluster && labels[labelNode] == e.owner.Node && labels[labelService] == service
}

// scoped names a service's network or volume. No name that it joins has a '_'
// but the last, so two different lists never give one name.
func (e *Engine) scoped(names ...string) string {
	return strings.Join(append([]string{"mcp", e.owner.Cluster, e.owner.Node}, names...), "_")
}

func ignoreMissing(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// plain drops the client's preamble from an engine's error.
func plain(err error) error {
	if err == nil {
		return nil
	}
	return engineError{err}
}

type engineError struct{ error }

func (e engineError) Error() string {
	return strings.TrimSpace(strings.ReplaceAll(e.error.Error(), "Error response from daemon: ", ""))
}

func (e engineError) Is(target error) bool {
	return target == runtime.ErrNotFound && errdefs.IsNotFound(e.error)
}
