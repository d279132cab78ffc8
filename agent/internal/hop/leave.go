package hop

import (
	"context"
	"time"

	"github.com/metacircular/mcp/bus"
)

const mostStock, stockTime = 256, 3 * time.Second

// Stock has each tunnel to this edge open connections ahead of need. Once a successor has the listener, they would go there.
func (n *Network) Stock(count int) {
	ctx, cancel := context.WithTimeout(n.ctx, stockTime)
	defer cancel()
	links, count := n.tunnelsIn(), min(count, mostStock)
	for _, l := range links {
		l.wanted.Add(int64(max(count-len(l.spares), 0)))
		poke(l.wake)
	}
	for _, l := range links {
		for len(l.spares) < count && l.ctx.Err() == nil && bus.Sleep(ctx, 5*time.Millisecond) {
		}
	}
}

// Leave has other nodes turn to a successor. The tunnels to this edge stay open beside their new ones.
func (n *Network) Leave() {
	n.Withdraw()
	n.leaving.Store(true)
	for _, l := range n.tunnelsIn() {
		poke(l.wake)
	}
}

func (n *Network) tunnelsIn() (links []*Link) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	for _, r := range n.remotes {
		if r.tunnel != nil {
			links = append(links, r.tunnel)
		}
	}
	return links
}
