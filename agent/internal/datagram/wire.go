package datagram

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// On a trunk, a frame is four bytes of session, two of length, and a datagram.
const (
	headSize = 6
	// The session pulse only shows that its sender is there, and the length endOfSession has no datagram after it.
	pulse        = 0
	endOfSession = maxSize + 1

	pulseInterval, pulseSilence = time.Second, 5 * time.Second
	// maxQueued is how many bytes may wait for the connection. More would only add delay.
	maxQueued = 256 << 10
)

// A wire is one end of a trunk. It takes frames before it has a connection.
type wire struct {
	wake chan struct{}

	mu     sync.Mutex
	queued []byte
}

func newWire() *wire { return &wire{wake: make(chan struct{}, 1)} }

func (w *wire) send(session uint32, data []byte) { w.queue(session, len(data), data) }

func (w *wire) sendEnd(session uint32) { w.queue(session, endOfSession, nil) }

func (w *wire) queue(session uint32, length int, data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queued)+headSize+len(data) > maxQueued {
		return
	}
	w.queued = binary.BigEndian.AppendUint32(w.queued, session)
	w.queued = binary.BigEndian.AppendUint16(w.queued, uint16(length))
	w.queued = append(w.queued, data...)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// run carries frames both ways until the connection fails or ctx ends, and closes it.
func (w *wire) run(ctx context.Context, conn net.Conn, received func(session uint32, data []byte), ended func(session uint32)) error {
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { conn.Close() })
	group.Go(func() error { return w.write(ctx, conn) })
	group.Go(func() error { return read(conn, received, ended) })
	return group.Wait()
}

func (w *wire) write(ctx context.Context, conn net.Conn) error {
	pulses := time.NewTicker(pulseInterval)
	defer pulses.Stop()
	var batch []byte
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-pulses.C:
			w.send(pulse, nil)
		case <-w.wake:
		}
		w.mu.Lock()
		batch, w.queued = w.queued, batch[:0]
		w.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := conn.Write(batch); err != nil {
			return err
		}
	}
}

func read(conn net.Conn, received func(session uint32, data []byte), ended func(session uint32)) error {
	frames := bufio.NewReaderSize(conn, maxSize)
	var head [headSize]byte
	for {
		if err := conn.SetReadDeadline(time.Now().Add(pulseSilence)); err != nil {
			return err
		}
		if _, err := io.ReadFull(frames, head[:]); err != nil {
			return err
		}
		session, length := binary.BigEndian.Uint32(head[:]), int(binary.BigEndian.Uint16(head[4:]))
		if length == endOfSession {
			ended(session)
			continue
		}
		data, err := frames.Peek(length)
		if err != nil {
			return err
		}
		if session != pulse {
			received(session, data)
		}
		_, _ = frames.Discard(length) // they are in the buffer
	}
}
