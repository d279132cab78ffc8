package bus

import (
	"crypto/tls"
	"time"
)

// busyLag is the delay in the hub from which it takes no more nodes, so that it can finish with those that it has begun with.
const busyLag = 500 * time.Millisecond

// takeNode is the first step of a node's handshake. A refusal here costs the hub next to nothing, and the node comes again.
func (h *Hub) takeNode(*tls.ClientHelloInfo) (*tls.Config, error) {
	select {
	case <-h.opened:
	case <-time.After(relinkDelay): // nodes that were all kept waiting would swamp it once it opens
		return nil, errBusy
	}
	if h.Lag() >= busyLag {
		h.lastBusy.Store(new(time.Now()))
		return nil, errBusy
	}
	return nil, nil
}

// Lag measures how far behind the hub is.
func (h *Hub) Lag() time.Duration {
	began := time.Now()
	h.server.NumLeafNodes()                 // which waits for the lock that every new link needs
	_ = h.Conn.FlushTimeout(AddressTimeout) // a failure shows in the time
	return time.Since(began)
}

// LastBusy returns when the hub last turned a node away for want of time, or the zero time.
func (h *Hub) LastBusy() time.Time {
	if last := h.lastBusy.Load(); last != nil {
		return *last
	}
	return time.Time{}
}
