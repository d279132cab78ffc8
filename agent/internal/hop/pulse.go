package hop

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// Each end of a link says something every pulseInterval, and gives it up after pulseSilence.
	pulseInterval, pulseSilence = time.Second, 3500 * time.Millisecond
	// routesPerMessage keeps the longest keys within a frame.
	routesPerMessage = 200
)

// A message is a frame on a link. An empty one shows that its sender is there.
type message struct {
	// Routes, from the node, has the routes whose state has changed.
	Routes map[string]State `json:"routes,omitempty"`
	// More says that the next message belongs with this one.
	More bool `json:"more,omitempty"`
	// Want, from the edge of a tunnel, asks for that many more connections.
	Want int `json:"want,omitempty"`
	// Leaving, from the edge of a tunnel, asks for a second one, which its successor takes.
	Leaving bool `json:"leaving,omitempty"`
}

// A State is how a node stands to a public route.
type State string

// The states of a route.
const (
	Absent  State = ""
	Offered State = "offered" // it has the route, and no instance is ready
	Ready   State = "ready"
)

// converse runs one end of a link until it fails or ctx ends. It sends what next
// returns, at once, whenever it is woken, and with every pulse.
func converse(ctx context.Context, conn net.Conn, wake <-chan struct{}, next func() message, heard func(message)) error {
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { hangUp(conn) })()
	group.Go(func() error {
		pulse := time.NewTicker(pulseInterval)
		defer pulse.Stop()
		for {
			m := next()
			if err := writeFrame(conn, m); err != nil {
				return err
			} else if m.More {
				continue
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-wake:
			case <-pulse.C:
			}
		}
	})
	group.Go(func() error {
		for {
			m, err := readMessage(conn)
			if err != nil {
				return err
			}
			heard(m)
		}
	})
	defer hangUp(conn)
	return group.Wait()
}

func readMessage(conn net.Conn) (m message, err error) {
	err = conn.SetReadDeadline(time.Now().Add(pulseSilence))
	if err == nil {
		err = readFrame(conn, &m)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("silent for %v", pulseSilence)
	}
	return m, err
}

// hangUp closes a connection without TLS's goodbye, which can block.
func hangUp(conn net.Conn) {
	if outer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		hangUp(outer.NetConn())
		return
	}
	conn.Close()
}

func poke(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pauses yields the waits between attempts at a link: short at first, since the other end may be only just behind.
func pauses() func() time.Duration {
	const shortest, longest = 25 * time.Millisecond, 1500 * time.Millisecond
	pause := shortest / 2
	return func() time.Duration {
		pause = min(2*pause, longest)
		return pause + rand.N(pause/2)
	}
}
