// Package calls takes the calls of a node's containers to other services.
//
// A tcp or udp client names no host, so each name has an address of its own in the caller's network; see names.Addresses.
// One helper container for the whole node is on every service's network and has those addresses, and the agent has its sockets.
// So the address that is dialled tells both whom a call is for and who makes it, and no port of the node is taken.
// The helper runs only while the zone has such a name.
package calls

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/agent/internal/sockets"
)

const retryInterval = 2 * time.Second

// Config is what calls need of the node.
type Config struct {
	// Dir is shared with the helper.
	Dir    string
	Engine *engine.Engine
	Proxy  *proxy.Proxy
}

// A Helper keeps the node's call helper as the zone needs it.
type Helper struct {
	cfg        Config
	wake       chan struct{}
	problem    atomic.Value // a string
	interfaces sync.Map     // service to the number of the helper's interface on its network

	mu     sync.Mutex
	client *sockets.Client // nil while there is no helper
	joined map[string]network
	ports  map[sockets.Port]io.Closer
}

// A network is a service's, as the helper is on it.
type network struct {
	subnet  netip.Prefix
	claimed []netip.Addr
}

// New returns a Helper that has done nothing yet.
func New(cfg Config) *Helper {
	return &Helper{cfg: cfg, wake: make(chan struct{}, 1), joined: map[string]network{}, ports: map[sockets.Port]io.Closer{}}
}

// Changed says that the zone has.
func (h *Helper) Changed() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// Problem says why some calls cannot be made, or is "".
func (h *Helper) Problem() string {
	text, _ := h.problem.Load().(string)
	return text
}

// Run follows the book until ctx ends. The helper goes on running, and keeps its ports for the next agent.
func (h *Helper) Run(ctx context.Context, book *names.Book) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if err := h.review(ctx, book); err != nil {
			h.problem.Store(fmt.Sprintf("containers cannot call some other services: %.400s", err))
			retry = time.After(retryInterval)
		} else {
			h.problem.Store(lackOfRoom(book.View()))
		}
		select {
		case <-ctx.Done():
		case <-h.wake:
		case <-h.gone():
		case <-retry:
		}
	}
}

func (h *Helper) gone() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client == nil {
		return nil
	}
	return h.client.Done()
}

func lackOfRoom(v *names.View) string {
	for _, service := range slices.Sorted(maps.Keys(v.Callers)) {
		if a := v.Callers[service]; a.Lacking > 0 {
			return fmt.Sprintf("the network of %s has room for only %d names, so it cannot call some services; "+
				"give their routes a from, since the names that list a service come first", service, len(a.Of))
		}
	}
	return ""
}

func (h *Helper) review(ctx context.Context, book *names.Book) (err error) {
	if removed, err := h.removeIfUnneeded(ctx, book); removed || err != nil {
		return err
	}
	for service := range book.View().Callers {
		err = errors.Join(err, h.Join(ctx, book, service))
	}
	return err
}

func (h *Helper) removeIfUnneeded(ctx context.Context, book *names.Book) (removed bool, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forgetIfGone()
	if v := book.View(); len(v.Called) > 0 && len(v.Callers) > 0 || book.Version() == "" {
		return false, nil
	}
	h.forget()
	if !sockets.WasUsed(h.cfg.Dir) {
		return true, nil
	}
	if err := h.cfg.Engine.RemoveCallHelper(ctx); err != nil {
		return false, err
	}
	return true, os.RemoveAll(h.cfg.Dir)
}

// Join lets a service's containers make calls, if the zone has any name that needs the helper. Its network must be there.
func (h *Helper) Join(ctx context.Context, book *names.Book, service string) error {
	if len(book.View().Called) == 0 {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forgetIfGone()
	if _, isCaller := book.View().Callers[service]; !isCaller || ctx.Err() != nil {
		return ctx.Err()
	}
	n, ok := h.joined[service]
	if !ok {
		subnet, err := h.connect(ctx, service)
		if errors.Is(err, runtime.ErrNotFound) { // it comes with the next container, which is joined then
			return nil
		}
		if err != nil {
			return err
		}
		n.subnet = subnet
	}
	if err := book.SetSubnet(service, n.subnet); err != nil {
		return err
	}
	view := book.View()
	if err := h.openPorts(portsOf(view)); err != nil { // before the addresses answer, or a caller would be refused
		return err
	}
	if ips := view.Callers[service].IPs(); !ok || !slices.Equal(ips, n.claimed) {
		delete(h.joined, service)
		iface, err := h.client.Claim(n.subnet, ips)
		if err != nil {
			return err
		}
		h.interfaces.Store(service, iface)
		h.joined[service] = network{n.subnet, ips}
	}
	return nil
}

// connect puts the helper on a service's network, and has a client for it.
func (h *Helper) connect(ctx context.Context, service string) (netip.Prefix, error) {
	if err := os.MkdirAll(h.cfg.Dir, 0o700); err != nil {
		return netip.Prefix{}, err
	}
	subnet, err := h.cfg.Engine.JoinCallHelper(ctx, service, h.cfg.Dir)
	if err != nil {
		return subnet, err
	}
	h.forgetIfGone() // the engine may have had to replace it
	if h.client == nil {
		defer h.Changed() // Run must watch it, and join the other services
		h.client, err = sockets.Connect(ctx, h.cfg.Dir)
	}
	return subnet, err
}

// Release removes the network of a service that has no container left, through remove.
func (h *Helper) Release(service string, remove func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.joined, service)
	h.interfaces.Delete(service)
	defer h.Changed()
	return remove()
}

func (h *Helper) forgetIfGone() {
	if h.client == nil {
		return
	}
	select {
	case <-h.client.Done():
		h.forget()
	default:
	}
}

// forget drops all that the agent has of the helper. Calls that are under way go on.
func (h *Helper) forget() {
	if h.client != nil {
		h.client.Close()
	}
	for _, port := range h.ports {
		port.Close()
	}
	h.client = nil
	clear(h.ports)
	clear(h.joined)
}

// Close leaves new calls to the next agent. Run must have returned.
func (h *Helper) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.forget()
}
