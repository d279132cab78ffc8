package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/subjects"
)

// maxHeaderLines bounds a request's headers by number, since each costs far more memory than its bytes.
const maxHeaderLines = 256

// drainTime is how long a client that is refused may go on sending, so that it reads the refusal and not a reset.
const drainTime = 500 * time.Millisecond

const tooManyHeaders = "HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

var errTooManyHeaders = fmt.Errorf("it has more than %d headers", maxHeaderLines)

// A headCounter stops an HTTP/1 client that sends too many headers, before net/http has stored them all.
// It is rough, as it sees whole reads; checkRequest has the exact count.
type headCounter struct {
	net.Conn
	refused func()
	// inHead is set while the server waits for the end of a request's headers.
	inHead  atomic.Bool
	lines   int
	stopped bool
}

// A secureHeadCounter has net/http see that its connection is TLS.
type secureHeadCounter struct {
	*headCounter
	secure *tls.Conn
}

func (c secureHeadCounter) ConnectionState() tls.ConnectionState { return c.secure.ConnectionState() }

func (p *Proxy) countHeads(conn net.Conn) *headCounter {
	return &headCounter{Conn: conn, refused: func() { p.strays.refuse(subjects.Refusals{Malformed: 1}) }}
}

// noteState is called between reads.
func (c *headCounter) noteState(state http.ConnState) {
	waiting := state == http.StateNew || state == http.StateIdle
	if waiting {
		c.lines = 0
	}
	c.inHead.Store(waiting)
}

func (c *headCounter) Read(b []byte) (int, error) {
	if !c.inHead.Load() {
		return c.Conn.Read(b)
	}
	// The server reads again only if the head has not ended, so no line of a body has been counted.
	if c.lines > maxHeaderLines+1 {
		c.stop()
		return 0, io.EOF
	}
	n, err := c.Conn.Read(b)
	c.lines += bytes.Count(b[:n], []byte("\n"))
	return n, err
}

func (c *headCounter) stop() {
	if c.stopped {
		return
	}
	c.stopped = true
	c.refused()
	// The connection is closed next, however these go.
	_ = c.SetDeadline(time.Now().Add(drainTime))
	_, _ = io.WriteString(c.Conn, tooManyHeaders)
	_ = c.CloseWrite()
	_, _ = io.CopyN(io.Discard, c.Conn, 2*maxHeaderBytes)
}

func (c *headCounter) CloseWrite() error { return hop.CloseWrite(c.Conn) }

// NetConn is as tls.Conn has it.
func (c *headCounter) NetConn() net.Conn { return c.Conn }

// checkRequest refuses what an app could take for more than it is.
func checkRequest(r *http.Request) *failure {
	lines := 0
	for _, values := range r.Header {
		lines += len(values)
	}
	switch {
	case lines > maxHeaderLines:
		return &failure{http.StatusRequestHeaderFieldsTooLarge, true, errTooManyHeaders}
	case !isPlainHost(r.Host):
		return &failure{http.StatusBadRequest, true, errors.New("its Host is not NAME or NAME:PORT")}
	case strings.Contains(r.RequestURI, " "): // HTTP/2 can carry one
		return &failure{http.StatusBadRequest, true, errors.New("its target has a space")}
	case r.Header[headerQuestion] != nil:
		return &failure{http.StatusBadGateway, true, errForeignQuestion}
	}
	return nil
}

// isPlainHost lets an IPv6 address pass, which is then found to be no route's.
func isPlainHost(host string) bool {
	if strings.HasPrefix(host, "[") {
		return !strings.Contains(host, ".")
	}
	name, port, _ := strings.Cut(host, ":")
	isOdd := func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '-' && c != '_'
	}
	return !strings.ContainsFunc(name, isOdd) && len(port) <= 5 && strings.Trim(port, "0123456789") == ""
}
