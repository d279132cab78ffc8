// Package runtime is what the agent needs of whatever runs instances. A runtime
// is the only record of its instances: all that the agent must know of one is
// stored with it when it is created, so no crash can leave one unaccounted for.
// A runtime never restarts an instance, and sees only those of its Owner.
package runtime

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent/internal/volume"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// ErrNotFound is the error for an instance or image that is not there.
var ErrNotFound = errors.New("not found")

// ErrAddressTaken is the error of a start whose address the engine has not freed. Podman can lose one so until the next boot.
var ErrAddressTaken = errors.New("its address is not free")

// A Runtime runs instances, which outlive the agent.
type Runtime interface {
	// Create makes an instance without starting it. Its name must be unused.
	Create(ctx context.Context, s Spec) (id string, err error)
	// Start starts an instance that is new or has exited.
	Start(ctx context.Context, id string) error
	// Attach starts an instance that was made for that, carries its streams and returns its exit code. The command's Args are not used.
	// The instance is killed when ctx ends.
	Attach(ctx context.Context, id string, cmd Command) (int, error)
	// Stop sends SIGTERM, then SIGKILL after grace, and waits for the exit.
	Stop(ctx context.Context, id string, grace time.Duration) error
	// Remove deletes an instance, if it is there, but none of its volumes.
	Remove(ctx context.Context, id string) error
	// List returns a service's instances.
	List(ctx context.Context, service string) ([]Instance, error)
	// Release deletes what Create made for a service beside instances and volumes.
	Release(ctx context.Context, service string) error
	// Volumes returns the names of the volumes that Create made for a service.
	Volumes(ctx context.Context, service string) ([]string, error)
	// RemoveVolumes deletes those.
	RemoveVolumes(ctx context.Context, service string) error
	// InVolume works on a volume's files, whether or not an instance has it mounted.
	InVolume(ctx context.Context, v Volume, op volume.Op, in io.Reader, out io.Writer) error
	// OnNode runs volume.NodeProgram with the node's files and network, and sees owners as an instance does. It is killed when ctx ends.
	OnNode(ctx context.Context, v Volume, in io.Reader, out, errOut io.Writer) error
	// Watch calls changed soon after an instance exits, until it fails or ctx ends.
	Watch(ctx context.Context, changed func(service string)) error
	// Exec runs a command beside an instance and returns its exit code.
	Exec(ctx context.Context, id string, cmd Command) (int, error)
	// Usage reads what a running instance has used.
	Usage(ctx context.Context, id string) (Usage, error)
	// Logs passes an instance's output to emit, a line at a time.
	Logs(ctx context.Context, id string, query LogQuery, emit func(Line) error) error
}

// Folders is a Runtime whose named volumes are folders that the agent can look at.
type Folders interface {
	Folder(service, volume string) string
}

// An Owner is one node of one cluster. Several can share an engine.
type Owner struct{ Cluster, Node string }

// Marks are stored with an instance, to know it by.
type Marks struct {
	Service   string `json:"service"`
	Component string `json:"component"`
	// Hash stands for all of the Spec that the agent did not choose.
	Hash string `json:"hash"`
	// Ports are the loopback ports at which the node reaches the instance.
	Ports map[string]Port `json:"ports,omitempty"`
	// HiddenCheck says that an image's check counts for it even if the engine does not show that.
	// An instance of the first release has never had to pass one, and an upgrade must not restart it.
	HiddenCheck bool `json:"hidden_check,omitempty"`

	// Host numbers its address on the service's network, from 1. With 0 the engine chooses.
	Host int `json:"host,omitempty"`
	// Peers has the Host of each component whose names are in its hosts file.
	Peers map[string]int `json:"peers,omitempty"`
	// Joined has the id of each component's instance whose network, processes or IPC it shares.
	Joined map[string]string `json:"joined,omitempty"`

	// Run is set for an instance that is made to run to its end. It then has no Hash.
	Run *Run `json:"run,omitempty"`
}

// A Run is one run of a job, or of mcp run.
type Run struct {
	ID string `json:"id"`
	// Attached says that it is for mcp run: it is started with Attach, and keeps no log.
	Attached bool `json:"attached,omitempty"`
	// Secrets stands for the versions that it was given.
	Secrets string `json:"secrets,omitempty"`
}

// A Port is a port of the node's loopback, and the instance's own behind it.
type Port struct {
	Node     int `json:"node"`
	Instance int `json:"instance"`
	// Front, if it is set, is one of the definition's ports. The agent opens it in the engine's place, and leads it to Node.
	Front netip.AddrPort `json:"front,omitzero"`
	UDP   bool           `json:"udp,omitempty"`
}

// Protocol returns "tcp" or "udp".
func (p Port) Protocol() string {
	if p.UDP {
		return "udp"
	}
	return "tcp"
}

// A Spec is an instance to create.
type Spec struct {
	Marks
	Name string
	// Definition has the whole environment in Env, and the image's id in Image.
	Definition spec.Component
	// Hostname is a container's, if it is to have one.
	Hostname string `json:",omitempty"`
	// Names has those of each Host that it should know, its own too.
	Names map[int][]string `json:"-"`
	// Binds, if set, returns more mounts for a container that has a network, and says whether one of them is its hosts file.
	Binds func(Network) (binds []string, hosts bool, err error) `json:"-"`
}

// A Network is what a container's hosts file must say of the service's own.
type Network struct {
	// Gateway is the node's IP on it.
	Gateway netip.Addr
	// Names has the Spec's, by their addresses.
	Names map[netip.Addr][]string
}

// An Instance is a container or process as it is now.
type Instance struct {
	Marks
	ID      string
	Running bool
	// Created is set by a runtime that may give the ID to a later instance.
	Created time.Time
	// Started is the time of the last start, and zero if there has been none.
	Started time.Time
	// Finished is the time of the last exit. It is zero if nothing saw that, as in a power cut.
	Finished time.Time
	ExitCode int
	Paused   bool
	// OutOfMemory is set if the runtime knows that to be why it exited.
	OutOfMemory bool
	// Volumes has the engine's name of each volume that a container has, by its path there.
	Volumes map[string]string
}

// Address returns where the node reaches one of the instance's Ports.
func (i Instance) Address(port string) string { return "127.0.0.1:" + strconv.Itoa(i.Ports[port].Node) }

// A Usage is an instance's CPU time so far, and its memory in bytes, at a time.
type Usage struct {
	Time   time.Time
	CPU    time.Duration
	Memory uint64
}

// A Command is run by Exec. Any of its streams may be nil.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Sizes, if set, gives the command a terminal of the kind Term, which writes only to Stdout. It must hold the first size.
	Sizes <-chan subjects.Terminal
	Term  string
}

// A Volume is some of a service's mounts.
type Volume struct {
	Service string
	Mounts  []spec.Mount
	// Image is the id of any image that the engine has.
	Image string
	// As, if it is set, has the work done by that component's user, and not by root. Image must then be its own.
	As *spec.Component
}

// A LogQuery selects lines.
type LogQuery struct {
	// Tail is how many of the last lines to start with; negative for all.
	Tail  int
	Since time.Time
	// Follow goes on until the instance exits.
	Follow bool
}

// A Line is one line of output, without its line ending. A very long one comes in parts.
type Line struct {
	Time   time.Time `json:"time"`
	Stderr bool      `json:"stderr,omitempty"`
	Text   []byte    `json:"text"`
	// Partial says that the line goes on in the next one of the same stream.
	Partial bool `json:"partial,omitempty"`
	// Revision is not a runtime's to know. Package logs fills it in.
	Revision int `json:"-"`
}

// OnResize applies each size of a command's terminal until stop. One that fails
// is tried again for a while, since the terminal may not be there yet.
func (c Command) OnResize(ctx context.Context, apply func(context.Context, subjects.Terminal) error) (stop func()) {
	const attempts, pause = 50, 10 * time.Millisecond
	ctx, cancel := context.WithCancel(ctx)
	var resizing sync.WaitGroup
	resizing.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case size := <-c.Sizes:
				for i := 0; i < attempts && apply(ctx, size) != nil && bus.Sleep(ctx, pause); i++ {
				}
			}
		}
	})
	return func() {
		cancel()
		resizing.Wait()
	}
}
