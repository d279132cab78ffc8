package datagram

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// redialPause is how long what is sent to a trunk that could not be opened is dropped.
	redialPause = 250 * time.Millisecond
	dialTimeout = 10 * time.Second
)

// Trunks are the connections that a node has opened for sessions. Each lasts while it has any, or until it fails.
type Trunks struct {
	mu    sync.Mutex
	open  map[string]*trunk
	tasks sync.WaitGroup
}

type trunk struct {
	wire   *wire
	stop   context.CancelFunc
	broken atomic.Bool

	// Trunks.mu guards these.
	replies map[uint32]func([]byte)
	last    uint32
}

// Open begins a flow on the trunk with a name, which it dials if there is none. What is sent meanwhile waits for it.
func (ts *Trunks) Open(ctx context.Context, name string, dial func(context.Context) (net.Conn, error), reply func([]byte)) Flow {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[name]
	if t == nil {
		t = &trunk{wire: newWire(), replies: map[uint32]func([]byte){}}
		ctx, t.stop = context.WithCancel(ctx)
		if ts.open == nil {
			ts.open = map[string]*trunk{}
		}
		ts.open[name] = t
		ts.tasks.Go(func() { ts.run(ctx, name, t, dial) })
	}
	t.last = max(t.last+1, pulse+1)
	t.replies[t.last] = reply
	return &trunkFlow{ts, name, t, t.last}
}

// Wait waits for the trunks to end, once the contexts that they were opened with have.
func (ts *Trunks) Wait() { ts.tasks.Wait() }

func (ts *Trunks) run(ctx context.Context, name string, t *trunk, dial func(context.Context) (net.Conn, error)) {
	defer func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		ts.dropLocked(name, t)
	}()
	dialling, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := dial(dialling)
	if err != nil {
		time.Sleep(redialPause)
		return
	}
	received := func(session uint32, data []byte) {
		ts.mu.Lock()
		reply := t.replies[session]
		ts.mu.Unlock()
		if reply != nil {
			reply(data)
		}
	}
	_ = t.wire.run(ctx, conn, received, func(uint32) {}) // the next datagram dials anew, and that says what is wrong
}

func (ts *Trunks) dropLocked(name string, t *trunk) {
	t.stop()
	t.broken.Store(true)
	if ts.open[name] == t {
		delete(ts.open, name)
	}
}

type trunkFlow struct {
	trunks  *Trunks
	name    string
	trunk   *trunk
	session uint32
}

func (f *trunkFlow) Send(data []byte) bool {
	f.trunk.wire.send(f.session, data)
	return !f.trunk.broken.Load()
}

func (f *trunkFlow) Close() {
	f.trunk.wire.sendEnd(f.session)
	f.trunks.mu.Lock()
	defer f.trunks.mu.Unlock()
	delete(f.trunk.replies, f.session)
	if len(f.trunk.replies) == 0 {
		f.trunks.dropLocked(f.name, f.trunk)
	}
}

// ServeTrunk is the far end of a trunk, until that fails or ctx ends.
func ServeTrunk(ctx context.Context, conn net.Conn, open Opener) {
	w, clients := newWire(), newSessions[uint32]()
	defer clients.close()
	received := func(session uint32, data []byte) {
		clients.send(session, data, open, func(data []byte) { w.send(session, data) })
	}
	_ = w.run(ctx, conn, received, clients.end) // the other end dials anew
}
