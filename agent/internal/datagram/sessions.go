// Package datagram carries UDP. Each client has a session, which is a socket of its own towards the app, so that replies find
// their way back. Between two nodes, the sessions of a route share one connection, a trunk.
//
// Nothing here makes a sender wait: a datagram for which there is no room is lost, as on any network.
package datagram

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxSize is more than UDP can carry.
	maxSize = 1<<16 - 2
	// maxSessions is the most that a port or a trunk has. A new one then takes the place of the quietest.
	maxSessions = 4096
	// sessionIdle is how long a client is remembered that neither sends nor gets anything.
	sessionIdle = 2 * time.Minute
)

// A Flow is one session's way to an app.
type Flow interface {
	// Send returns false if the way leads nowhere any more. It does not keep data.
	Send(data []byte) bool
	Close()
}

// An Opener begins a flow, which gives what the app sends back to reply. It must not wait. With nil, the datagram is dropped.
type Opener func(reply func(data []byte)) Flow

type sessions[K comparable] struct {
	mu     sync.Mutex
	table  *simplelru.LRU[K, *session]
	expiry *time.Timer // runs while there are any
	closed bool
}

type session struct {
	flow   Flow
	active time.Time
}

func newSessions[K comparable]() *sessions[K] {
	table, _ := simplelru.NewLRU(maxSessions, func(_ K, s *session) { s.flow.Close() }) // the size is valid
	return &sessions[K]{table: table}
}

// send passes a datagram to a client's flow, which it opens if there is none that works. Only one goroutine may call it.
func (t *sessions[K]) send(key K, data []byte, open Opener, reply func([]byte)) {
	if flow := t.touch(key); flow != nil && flow.Send(data) {
		return
	}
	t.end(key)
	flow := open(func(data []byte) {
		t.touch(key)
		reply(data)
	})
	if flow != nil && t.add(key, flow) {
		flow.Send(data)
	}
}

// touch returns a client's flow, or nil.
func (t *sessions[K]) touch(key K) Flow {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, ok := t.table.Get(key)
	if !ok {
		return nil
	}
	s.active = time.Now()
	return s.flow
}

func (t *sessions[K]) add(key K, flow Flow) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		flow.Close()
		return false
	}
	t.table.Add(key, &session{flow, time.Now()})
	if t.expiry == nil {
		t.expiry = time.AfterFunc(sessionIdle, t.expire)
	}
	return true
}

func (t *sessions[K]) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expiry = nil
	for t.table.Len() > 0 {
		_, quietest, _ := t.table.GetOldest()
		if left := sessionIdle - time.Since(quietest.active); left > 0 {
			t.expiry = time.AfterFunc(left, t.expire)
			return
		}
		t.table.RemoveOldest()
	}
}

func (t *sessions[K]) end(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.table.Remove(key)
}

func (t *sessions[K]) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.table.Purge()
	if t.expiry != nil {
		t.expiry.Stop()
	}
}
