package hop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/inline"
	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/subjects"
)

const (
	// IdleTimeout is when an edge closes a hop that carries no request.
	IdleTimeout = 90 * time.Second
	maxIdleHops = 1024
)

// ErrUnsent is wrapped by the error of a hop that could not be opened, so that nothing went over it.
var ErrUnsent = errors.New("no connection")

// A Link is an edge's working path to one node. Each hop on it is a connection of
// its own, so none waits behind another, and TCP's own flow control is all it needs.
type Link struct {
	Path subjects.Path

	network *Network
	peer    subjects.Peer
	ctx     context.Context
	end     context.CancelFunc
	hops    context.Context // ends the hops
	// inline carries the requests that it can, and transport the rest.
	inline    *inline.Transport
	transport *http.Transport
	routes    sync.Map // key to State

	// These are a tunnel's.
	id     string
	spares chan net.Conn
	wanted atomic.Int64
	wake   chan struct{}
}

// newLink reads what the node offers.
func (n *Network) newLink(ctx context.Context, peer subjects.Peer, conn net.Conn, path subjects.Path) (*Link, error) {
	l := &Link{Path: path, network: n, peer: peer, spares: make(chan net.Conn, maxSpares), wake: make(chan struct{}, 1)}
	for more := true; more; {
		m, err := readMessage(conn)
		if err != nil {
			hangUp(conn)
			return nil, err
		}
		l.heard(m)
		more = m.More
	}
	l.Path.To = peer.Name
	l.ctx, l.end = context.WithCancel(ctx)
	l.transport = &http.Transport{MaxIdleConnsPerHost: maxIdleHops, IdleConnTimeout: IdleTimeout, DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return l.Dial(ctx, Header{Kind: KindHTTP}) }}
	l.inline = &inline.Transport{IdleTimeout: IdleTimeout, Spare: l.hopAtOnce,
		Dial: func(ctx context.Context) (inline.Conn, error) { return l.open(ctx, Header{Kind: KindHTTP}) }}
	return l, nil
}

func (l *Link) heard(m message) {
	for key, state := range m.Routes {
		if state == Absent {
			l.routes.Delete(key)
		} else {
			l.routes.Store(key, state)
		}
	}
}

// run keeps the link until it fails or is ended.
func (l *Link) run(conn net.Conn) error {
	defer l.transport.CloseIdleConnections()
	defer l.inline.Close()
	defer l.end()
	return converse(l.ctx, conn, l.wake, func() message {
		return message{Want: int(l.wanted.Swap(0)), Leaving: l.network.leaving.Load()}
	}, l.heard)
}

// State returns what the node last said of a route.
func (l *Link) State(route string) State {
	state, _ := l.routes.Load(route)
	known, _ := state.(State)
	return known
}

// Context ends with the link. Its hops outlast it.
func (l *Link) Context() context.Context { return l.ctx }

// RoundTrip sends a request over a hop, which it keeps for the next. A body of up to inline.MaxBody is in memory.
func (l *Link) RoundTrip(r *http.Request) (*http.Response, error) {
	if inline.CanSend(r) {
		return l.inline.RoundTrip(r)
	}
	return l.transport.RoundTrip(r)
}

// Dial opens a hop, and returns once the node has accepted the header.
func (l *Link) Dial(ctx context.Context, h Header) (net.Conn, error) { return l.open(ctx, h) }

func (l *Link) open(ctx context.Context, h Header) (inline.Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.ctx, func() { cancel(errors.New("the link was lost")) })()
	conn, err := l.connect(ctx)
	if err == nil {
		err = ask(ctx, conn, h)
	}
	if err != nil {
		return nil, fmt.Errorf("%w to node %s: %w", ErrUnsent, l.peer.Name, cmp.Or(context.Cause(ctx), err))
	}
	return l.newHop(conn), nil
}

func (l *Link) connect(ctx context.Context) (net.Conn, error) {
	if l.Path.Kind == subjects.PathDirect {
		conn, _, err := l.network.dial(ctx, l.peer, []string{l.Path.Address}, protocol, nil)
		return conn, err
	}
	return l.awaitSpare(ctx)
}

type hopConn struct {
	net.Conn
	socket *tcp.Conn
	forget func() bool
	// unanswered says that the node's answer to the header is yet to be read.
	unanswered bool
}

func (l *Link) newHop(conn net.Conn) *hopConn {
	return &hopConn{Conn: conn, socket: socketOf(conn), forget: context.AfterFunc(l.hops, func() { hangUp(conn) })}
}

func (c *hopConn) Read(b []byte) (int, error) {
	if c.unanswered {
		c.unanswered = false
		if err := readAnswer(c.Conn); err != nil {
			return 0, err
		}
	}
	return c.Conn.Read(b)
}

func (c *hopConn) Silent() bool { return c.socket.Silent() }

func (c *hopConn) CloseWrite() error { return c.Conn.(*tls.Conn).CloseWrite() }

func (c *hopConn) Close() error {
	c.forget()
	return c.Conn.Close()
}
