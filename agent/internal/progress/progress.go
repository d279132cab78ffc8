// Package progress watches the fetching of an image. A fetch has no time limit while it
// gets on, and says so once a second through bus.ReportProgress. One that stalls is cancelled.
package progress

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/docker/go-units"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	reportInterval = time.Second
	// stallLimit is how long a download may stand still.
	stallLimit = 2 * time.Minute
	// unpackRate, in bytes downloaded per second, is the slowest that an engine is taken to unpack. It is silent meanwhile.
	unpackRate = 1 << 20
	// lastSteps is how close to its end a layer may be complete. Podman says that it is only after unpacking it.
	lastSteps = 4
)

// ErrStalled is wrapped by the error of a fetch that was cancelled for making no progress.
var ErrStalled = errors.New("no progress")

// A Meter is told how one fetch is doing.
type Meter struct {
	mu     sync.Mutex
	layers map[string]layer
	moved  time.Time
	fresh  bool // it has moved since the last report
}

type layer struct {
	// size is 0 or less if it is not known, and step is the most that one update has brought.
	received, size, step int64
}

// Watch runs fetch, and cancels its context if it stalls. While the meter is told nothing, written
// is asked how many bytes the fetch has put on disk; a change in that is progress too. It may be nil.
func Watch(ctx context.Context, written func() int64, fetch func(context.Context, *Meter) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	m := &Meter{layers: map[string]layer{}, moved: time.Now()}
	var watching sync.WaitGroup
	watching.Go(func() { cancel(m.watch(ctx, written)) })
	err := fetch(ctx, m)
	cancel(nil)
	watching.Wait()
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrStalled) {
		return cause
	}
	return err
}

func (m *Meter) watch(ctx context.Context, written func() int64) error {
	const quietRounds = 5 // looking at the disk has a cost
	var onDisk int64
	for quiet := 0; bus.Sleep(ctx, reportInterval); {
		text, err := m.review()
		if err != nil {
			return err
		}
		if text != "" {
			bus.ReportProgress(ctx, text)
			continue
		}
		quiet++
		if written == nil || quiet%quietRounds != 0 {
			continue
		}
		if now := written(); now != onDisk {
			onDisk = now
			m.Received("", now, 0)
		}
	}
	return nil
}

// review returns what to report, if anything, or the error of a fetch that has stalled.
func (m *Meter) review() (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var received, size int64
	downloading := false
	for _, l := range m.layers {
		received += l.received
		size += max(l.size, l.received)
		downloading = downloading || l.size-l.received > lastSteps*l.step
	}
	amount := units.BytesSize(float64(received))
	if size > received {
		amount += " of " + units.BytesSize(float64(size))
	}
	var unpacking time.Duration
	if !downloading {
		unpacking = time.Duration(received/unpackRate) * time.Second
	}
	fresh, silence := m.fresh, time.Since(m.moved)
	m.fresh = false
	switch {
	case fresh && size == 0: // its layers are on the node already, or came too fast to be counted
		return "checking its layers", nil
	case fresh:
		return amount, nil
	case silence < unpacking:
		return amount + ", unpacking", nil
	case silence < unpacking+stallLimit:
		return "", nil
	}
	return "", fmt.Errorf("%w for %v, after %s; check the node's connection and disk, and try again",
		ErrStalled, spec.Duration(silence.Truncate(time.Second)), amount)
}

// Received notes how much of a layer has come. Its size is 0 or less if that is not known.
func (m *Meter) Received(id string, received, size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.layers[id]; received != old.received {
		m.layers[id] = layer{received: received, size: size, step: max(received-old.received, old.step)}
		m.moved, m.fresh = time.Now(), true
	}
}

// Complete notes that all of a layer has come, or that work on it has got on since.
func (m *Meter) Complete(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.layers[id]
	l.received = max(l.received, l.size)
	m.layers[id] = l
	m.moved, m.fresh = time.Now(), true
}
