package hop

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/metacircular/mcp/agent/internal/inline"
)

// A spare is a connection that a tunnel has opened ahead of need. A new one takes four round trips, so a long line keeps
// enough for a page full of pictures. Each has a TCP window of its own, and a packet that is lost holds up only one request.
// Streams on one connection would share both.
const (
	fewSpares, manySpares = 4, 64
	maxSpares             = mostStock
	// longLine is the round trip from which a tunnel keeps many.
	longLine = 3 * time.Millisecond
	// sparesToShare is divided among the tunnels that an edge has when a new one comes.
	sparesToShare = 1024

	spareTimeout = 10 * time.Second
	// spareProbeInterval is within the time for which a NAT remembers a quiet connection.
	spareProbeInterval = 75 * time.Second
)

// sparesFor returns how many a new tunnel keeps.
func sparesFor(roundTrip time.Duration, otherTunnels int) int {
	if roundTrip < longLine {
		return fewSpares
	}
	return min(max(sparesToShare/(otherTunnels+1), fewSpares), manySpares)
}

// probeSeldom keeps the TCP keep-alives of many spares from filling a metered line. The link shows that the path works.
func probeSeldom(spare net.Conn) {
	_ = socketOf(spare).SetKeepAlivePeriod(spareProbeInterval) // it fails only if the connection is closed
}

// hopAtOnce opens a hop for HTTP with no wait for the node's answer, if a spare is there. Otherwise it returns nil.
func (l *Link) hopAtOnce() inline.Conn {
	select {
	case conn := <-l.spares:
		l.wantSpare()
		hop := l.newHop(conn)
		hop.unanswered = true
		_ = writeFrame(conn, Header{Kind: KindHTTP}) // if this fails, so does the request after it
		return hop
	default:
		return nil
	}
}

func (l *Link) awaitSpare(ctx context.Context) (net.Conn, error) {
	timeout := time.After(spareTimeout)
	for {
		l.wantSpare()
		select {
		case conn := <-l.spares:
			if socketOf(conn).Silent() {
				return conn, nil
			}
			hangUp(conn) // a router has dropped it
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-timeout:
			return nil, fmt.Errorf("it added none to its tunnel in %v", spareTimeout)
		}
	}
}

// wantSpare asks the node for one more, in place of one that is used.
func (l *Link) wantSpare() {
	l.wanted.Add(1)
	poke(l.wake)
}

// keepSpare returns once a spare has been used and closed, or will not be used.
func (l *Link) keepSpare(conn net.Conn, closed <-chan struct{}) {
	probeSeldom(conn)
	select {
	case l.spares <- conn:
	case <-l.ctx.Done():
		return
	}
	select {
	case <-closed:
	case <-l.ctx.Done():
		for unused := true; unused; {
			select {
			case spare := <-l.spares:
				hangUp(spare)
			default:
				unused = false
			}
		}
		<-closed
	}
}
