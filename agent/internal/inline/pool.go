package inline

import (
	"container/list"
	"sync"
	"time"
)

const maxIdle = 1024

// A pool has the connections that carry no request, or else the requests that have no connection.
type pool struct {
	mu      sync.Mutex
	idle    []*serverConn // the latest last
	waiters list.List
	sweeper *time.Timer
	closed  bool
}

// A waiter is a request that has no connection. It has conn or err once answered is closed.
type waiter struct {
	place    *list.Element
	answered chan struct{}
	conn     *serverConn
	err      error
}

// take returns nil if no connection is idle.
func (p *pool) take() *serverConn {
	for {
		p.mu.Lock()
		last := len(p.idle) - 1
		if last < 0 {
			p.mu.Unlock()
			return nil
		}
		c := p.idle[last]
		p.idle[last], p.idle = nil, p.idle[:last]
		p.mu.Unlock()
		if c.isClean() {
			return c
		}
		c.Close()
	}
}

func (p *pool) wait() *waiter {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := &waiter{answered: make(chan struct{})}
	w.place = p.waiters.PushBack(w)
	return w
}

// answer reports whether it was the first to end a wait.
func (p *pool) answer(w *waiter, c *serverConn, err error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.answerLocked(w, c, err)
}

func (p *pool) answerLocked(w *waiter, c *serverConn, err error) bool {
	if w.place == nil {
		return false
	}
	p.waiters.Remove(w.place)
	w.place, w.conn, w.err = nil, c, err
	close(w.answered)
	return true
}

// put gives a connection to the request that has waited longest, or keeps it for a time.
func (p *pool) put(c *serverConn, keepFor time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := p.waiters.Front()
	switch {
	case first != nil && c.isClean():
		p.answerLocked(first.Value.(*waiter), c, nil)
	case first != nil || p.closed || len(p.idle) == maxIdle:
		c.Close()
	default:
		c.until, p.idle = time.Now().Add(keepFor), append(p.idle, c)
		if p.sweeper == nil {
			p.sweeper = time.AfterFunc(keepFor, p.sweep)
		}
	}
}

// sweep closes the connections that have been idle for too long, and comes back for the others.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Until(p.idle[0].until) <= 0 {
		p.idle[0].Close()
		p.idle[0], p.idle = nil, p.idle[1:]
	}
	p.sweeper = nil
	if len(p.idle) > 0 {
		p.sweeper = time.AfterFunc(time.Until(p.idle[0].until), p.sweep)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.Close()
	}
	p.closed, p.idle = true, nil
}
