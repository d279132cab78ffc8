package inline

import (
	"errors"
	"os"
	"sync"
	"time"
)

// watchAfter is how long a request runs before anybody looks whether its client is still there. Most have ended by then.
const watchAfter = 50 * time.Millisecond

// A watcher reads from a connection while a handler runs, to notice a hang-up.
type watcher struct {
	timer *time.Timer
	ended chan struct{}

	// mu orders the two changes of the read deadline.
	mu       sync.Mutex
	unwanted bool
}

func (c *conn) watch() {
	if c.watcher.timer == nil {
		c.watcher.ended = make(chan struct{}, 1)
		c.watcher.timer = time.AfterFunc(watchAfter, c.awaitHangUp)
		return
	}
	c.watcher.timer.Reset(watchAfter)
}

func (c *conn) awaitHangUp() {
	w := &c.watcher
	defer func() { w.ended <- struct{}{} }()
	w.mu.Lock()
	if !w.unwanted {
		_ = c.SetReadDeadline(time.Time{}) // on a closed connection the next read fails
	}
	w.mu.Unlock()
	if _, err := c.reader.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.cancel()
	}
}

// unwatch returns once nothing else reads from the connection.
func (c *conn) unwatch() {
	w := &c.watcher
	if w.timer.Stop() {
		return
	}
	w.mu.Lock()
	w.unwanted = true
	_ = c.SetReadDeadline(time.Unix(1, 0)) // which ends the read
	w.mu.Unlock()
	<-w.ended
	w.unwanted, c.deadline = false, time.Time{}
}
