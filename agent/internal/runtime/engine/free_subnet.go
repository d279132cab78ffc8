package engine

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

// findDelay lets the deploy that has taken a subnet go first.
const findDelay = 3 * time.Second

// A freeSubnet is one that Docker has chosen ahead of need. To have it choose takes three times as long as to make a
// network, and would else be a part of each new service's deploy.
type freeSubnet struct {
	known  atomic.Pointer[subnet]
	search atomic.Pointer[time.Timer]
}

func (f *freeSubnet) setSearch(timer *time.Timer) {
	if old := f.search.Swap(timer); old != nil {
		old.Stop()
	}
}

// tryFreeSubnet makes a service's missing network, if a free subnet is known. It is called with creating locked.
func (e *Engine) tryFreeSubnet(ctx context.Context, service string) {
	if e.free.known.Load() == nil {
		return
	}
	if _, err := e.inspectNetwork(ctx, e.scoped(service)); errdefs.IsNotFound(err) {
		_ = e.ensureWithSubnet(ctx, service, *e.free.known.Swap(nil)) // if another has taken it since, Docker chooses anew
	}
}

func (e *Engine) findFreeSubnetSoon() { e.free.setSearch(time.AfterFunc(findDelay, e.findFreeSubnet)) }

// findFreeSubnet makes a network and removes it. One that a crash has left goes with the next search, or the next Release.
func (e *Engine) findFreeSubnet() {
	ctx, cancel := context.WithTimeout(context.Background(), changeTimeout)
	defer cancel()
	e.networks.RLock()
	defer e.networks.RUnlock()
	creating.Lock()
	defer creating.Unlock()
	if e.free.known.Load() != nil {
		return
	}
	name := fmt.Sprintf("mcp-next-%.4x", sha256.Sum256([]byte(e.scoped())))
	found, err := e.ensureNetwork(ctx, name, client.NetworkCreateOptions{Labels: e.labels("")})
	if err != nil { // the next deploy reports it
		return
	}
	if removed, _ := e.removeIfUnused(ctx, name); removed {
		e.free.known.Store(new(subnetOf(found)))
	}
}
