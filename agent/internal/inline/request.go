package inline

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A plain request is at most maxRequest bytes with its body, and all of it comes within arrivalTime of its first byte.
const (
	maxRequest  = 8 << 10
	arrivalTime = 100 * time.Millisecond
)

var endOfHead = []byte("\r\n\r\n")

// plainRequest takes the next request from the connection. If that is not plain, it takes nothing and returns nil.
func (c *conn) plainRequest() *http.Request {
	for !bytes.Contains(c.buffered(), endOfHead) {
		if !c.fill(c.reader.Buffered() + 1) {
			return nil
		}
	}
	headLength := bytes.Index(c.buffered(), endOfHead) + len(endOfHead)
	r := parseHead(c.buffered()[:headLength])
	if r == nil || !isPlain(r) {
		return nil
	}
	length := headLength + int(r.ContentLength)
	if !c.fill(length) {
		return nil
	}
	if r.ContentLength > 0 {
		r.Body = io.NopCloser(bytes.NewReader(bytes.Clone(c.buffered()[headLength:length])))
	}
	_, _ = c.reader.Discard(length) // it is in the buffer
	return r
}

func (c *conn) buffered() []byte {
	data, _ := c.reader.Peek(c.reader.Buffered())
	return data
}

// fill reports whether the buffer has that many bytes in time.
func (c *conn) fill(length int) bool {
	if length <= c.reader.Buffered() {
		return true
	}
	if !c.deadline.IsZero() {
		c.deadline = time.Time{}
		_ = c.SetReadDeadline(time.Now().Add(arrivalTime)) // on a closed connection the next read fails
	}
	if length > maxRequest {
		return false
	}
	_, err := c.reader.Peek(length)
	return err == nil
}

var parsers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, maxRequest) }}

// parseHead returns nil unless head is exactly that of one request.
func parseHead(head []byte) *http.Request {
	parser := parsers.Get().(*bufio.Reader)
	defer parsers.Put(parser)
	parser.Reset(bytes.NewReader(head))
	r, err := http.ReadRequest(parser)
	if err != nil || parser.Buffered() > 0 {
		return nil
	}
	return r
}

// isPlain holds for a request that an http.Server would pass to its handler with no step of its own.
func isPlain(r *http.Request) bool {
	switch {
	case r.Proto != "HTTP/1.1", r.Method == http.MethodConnect, !strings.HasPrefix(r.RequestURI, "/"):
		return false
	case r.Host == "", !httpguts.ValidHostHeader(r.Host):
		return false
	case r.TransferEncoding != nil, r.ContentLength > maxRequest, r.Header["Expect"] != nil, r.Header["Upgrade"] != nil:
		return false
	}
	for name := range r.Header { // the parser has checked the values
		if !httpguts.ValidHeaderFieldName(name) {
			return false
		}
	}
	return true
}

// describer returns a function that tells a request about its connection.
func describer(conn net.Conn) func(*http.Request) {
	var state *tls.ConnectionState
	if secure, ok := conn.(*tls.Conn); ok {
		state = new(secure.ConnectionState())
	}
	address := conn.RemoteAddr().String()
	return func(r *http.Request) { r.RemoteAddr, r.TLS = address, state }
}

// rest gives the connection up, with what has been read and not used.
func (c *conn) rest() net.Conn {
	_ = c.SetReadDeadline(time.Time{}) // on a closed connection the next read fails
	return &restConn{c.Conn, bytes.Clone(c.buffered())}
}

type restConn struct {
	net.Conn
	unread []byte
}

func (c *restConn) Read(b []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(b)
	}
	n := copy(b, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *restConn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// NetConn is as tls.Conn has it.
func (c *restConn) NetConn() net.Conn { return c.Conn }
