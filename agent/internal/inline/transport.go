package inline

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"time"
)

const (
	// MaxBody is the longest body that a Transport sends. The kernel takes that much before the other end has read any.
	MaxBody = 64 << 10
	// maxReplyHead bounds the headers of a reply, with any interim ones. It is http.Transport's.
	maxReplyHead = 10 << 20
)

// A Conn is a connection that a Transport can keep for later.
type Conn interface {
	net.Conn
	// Silent reports whether the other end has neither hung up nor sent anything.
	Silent() bool
}

// A Transport sends requests to one server, on the caller's goroutine.
type Transport struct {
	Dial func(context.Context) (Conn, error)
	// Spare, if it is set, returns a connection at once, or nil. That need not be known to work,
	// so it gets only a request that can be repeated.
	Spare func() Conn
	// IdleTimeout is how long a connection is kept with no request.
	IdleTimeout time.Duration

	pool pool
}

// CanSend reports whether a request has nothing to send while its reply is read. The caller has any body in memory.
func CanSend(r *http.Request) bool {
	return r.ContentLength >= 0 && r.ContentLength <= MaxBody && r.Header["Upgrade"] == nil && r.Header["Expect"] == nil &&
		r.Method != http.MethodConnect
}

// IsSafe reports whether HTTP allows a request to be sent twice, since it is to change nothing.
func IsSafe(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
}

// RoundTrip sends a request for which CanSend holds.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	mayRepeat := IsSafe(r) && r.ContentLength == 0
	c := t.pool.take()
	if c == nil && mayRepeat && t.Spare != nil {
		if spare := t.Spare(); spare != nil {
			c = newServerConn(spare)
		}
	}
	if c != nil {
		// Only a connection that the server closed without a word gets the request a second try.
		res, err := t.exchange(c, r)
		if err == nil || !mayRepeat || c.head.N < maxReplyHead || r.Context().Err() != nil {
			return res, err
		}
	}
	c, err := t.connect(r.Context())
	if err != nil {
		return nil, err
	}
	return t.exchange(c, r)
}

// connect dials, but takes a connection that another request has finished with if that comes first.
func (t *Transport) connect(ctx context.Context) (*serverConn, error) {
	w := t.pool.wait()
	go func() {
		// The connection is of use to the next request if this one has gone, and every Dial has a time limit of its own.
		conn, err := t.Dial(context.WithoutCancel(ctx))
		if err != nil {
			t.pool.answer(w, nil, err)
			return
		}
		if c := newServerConn(conn); !t.pool.answer(w, c, nil) {
			t.pool.put(c, t.IdleTimeout)
		}
	}()
	select {
	case <-w.answered:
	case <-ctx.Done():
		t.pool.answer(w, nil, context.Cause(ctx))
	}
	return w.conn, w.err
}

// Close closes the connections that are idle, and the others as they become so.
func (t *Transport) Close() { t.pool.close() }

func (t *Transport) exchange(c *serverConn, r *http.Request) (*http.Response, error) {
	body := &replyBody{transport: t, conn: c, unwatch: context.AfterFunc(r.Context(), func() { c.Close() })}
	sendErr := c.send(r)
	res, err := c.receive(r) // a server may answer and hang up before it has read the whole request
	if err != nil {
		body.Close()
		return nil, cmp.Or(sendErr, err)
	}
	body.source, body.keep = res.Body, sendErr == nil && !res.Close && res.StatusCode != http.StatusSwitchingProtocols
	if res.Body == http.NoBody {
		body.end(body.keep)
	} else {
		res.Body = body
	}
	return res, nil
}

// A serverConn is a connection to the server.
type serverConn struct {
	Conn
	head   io.LimitedReader
	reader *bufio.Reader
	writer *bufio.Writer
	until  time.Time // when it has been idle for too long
}

func newServerConn(conn Conn) *serverConn {
	// With only Write to be seen, bufio gathers a head and a body into one packet.
	c := &serverConn{Conn: conn, head: io.LimitedReader{R: conn}, writer: bufio.NewWriter(struct{ io.Writer }{conn})}
	c.reader = bufio.NewReader(&c.head)
	return c
}

// isClean reports whether the server has neither hung up nor sent more than its last reply, which the next client would get.
func (c *serverConn) isClean() bool { return c.reader.Buffered() == 0 && c.Silent() }

func (c *serverConn) send(r *http.Request) error {
	err := r.Write(c.writer)
	if err == nil {
		err = c.writer.Flush()
	}
	if err != nil { // no reply may ever come
		_ = c.SetReadDeadline(time.Now().Add(arrivalTime))
	}
	return err
}

// receive reads up to the body of the final reply.
func (c *serverConn) receive(r *http.Request) (*http.Response, error) {
	c.head.N = maxReplyHead
	runtime.Gosched()                           // other requests go first, since the reply cannot be there yet
	if _, err := c.reader.Peek(1); err != nil { // ReadResponse would report a hang-up as a reply that was cut short
		return nil, err
	}
	for {
		res, err := http.ReadResponse(c.reader, r)
		if err != nil {
			return nil, err
		}
		if res.StatusCode/100 != 1 || res.StatusCode == http.StatusSwitchingProtocols {
			c.head.N = math.MaxInt64
			return res, nil
		}
		// This is how a ReverseProxy hears of an interim reply, such as 103 Early Hints.
		if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.Got1xxResponse != nil {
			if err := trace.Got1xxResponse(res.StatusCode, textproto.MIMEHeader(res.Header)); err != nil {
				return nil, err
			}
		}
	}
}

// A replyBody gives its connection back at its end. If it is closed before that, so is the connection.
type replyBody struct {
	source    io.Reader
	transport *Transport
	conn      *serverConn
	keep      bool
	unwatch   func() bool // true at most once, and only if the request has not been cancelled
}

func (b *replyBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err != nil {
		b.end(b.keep && err == io.EOF)
	}
	return n, err
}

// HasBegun reports whether some of it has come with the head.
func (b *replyBody) HasBegun() bool { return b.conn.reader.Buffered() > 0 }

func (b *replyBody) Close() error {
	b.end(false)
	return nil
}

func (b *replyBody) end(reuse bool) {
	if !b.unwatch() {
		return
	}
	if reuse {
		b.transport.pool.put(b.conn, b.transport.IdleTimeout)
	} else {
		b.conn.Close()
	}
}
