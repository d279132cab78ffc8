package inline

import (
	"io"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// A reply is the http.ResponseWriter of a plain request. Unlike net/http's, it guesses neither a type nor a length.
//
// A failed write fails all later ones on the same bufio.Writer, so only the last of a step is checked.
type reply struct {
	conn   *conn
	header http.Header
	isHEAD bool
	// last says that the connection ends with this reply.
	last bool

	// The rest is set by WriteHeader.
	status int
	// chunks takes a body with no stated length. Otherwise, missing is how much of it is yet to be written.
	chunks   io.WriteCloser
	missing  int64
	trailers []string
}

func newReply(c *conn, r *http.Request) *reply {
	return &reply{conn: c, header: http.Header{}, isHEAD: r.Method == http.MethodHead, last: r.Close}
}

func (w *reply) Header() http.Header { return w.header }

// The headers that would misstate an interim or empty reply.
var (
	framing        = map[string]bool{"Content-Length": true, "Transfer-Encoding": true}
	framingAndType = map[string]bool{"Content-Length": true, "Transfer-Encoding": true, "Content-Type": true}
)

func (w *reply) WriteHeader(status int) {
	if w.status != 0 {
		return
	}
	if status < http.StatusOK {
		w.writeHead(status, framing)
		w.flush()
		return
	}

	w.status = status
	if _, ok := w.header["Date"]; !ok {
		w.header["Date"] = []string{time.Now().UTC().Format(http.TimeFormat)}
	}
	w.last = w.last || w.conn.server.closing.Load() || httpguts.HeaderValuesContainsToken(w.header["Connection"], "close")
	if w.last {
		w.header["Connection"] = []string{"close"}
	}
	switch status {
	case http.StatusNoContent:
		w.writeHead(status, framing)
	case http.StatusNotModified:
		w.writeHead(status, framingAndType)
	default:
		w.frameBody()
		w.writeHead(status, nil)
	}
}

// frameBody decides how the client is to find the end of the body.
func (w *reply) frameBody() {
	delete(w.header, "Transfer-Encoding")
	length, err := strconv.ParseUint(w.header.Get("Content-Length"), 10, 63)
	if err != nil {
		delete(w.header, "Content-Length")
	}
	switch {
	case w.isHEAD:
	case err == nil:
		w.missing = int64(length)
	default:
		w.header["Transfer-Encoding"] = []string{"chunked"}
		w.chunks, w.trailers = httputil.NewChunkedWriter(w.conn.writer), w.header["Trailer"]
	}
}

func (w *reply) writeHead(status int, without map[string]bool) {
	out := w.conn.writer
	line := append(out.AvailableBuffer(), "HTTP/1.1 "...)
	line = append(strconv.AppendInt(line, int64(status), 10), ' ')
	line = append(append(line, http.StatusText(status)...), "\r\n"...)
	_, _ = out.Write(line)
	_ = w.header.WriteSubset(out, without)
	_, _ = out.WriteString("\r\n")
}

func (w *reply) Write(b []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	switch {
	case w.isHEAD:
		return len(b), nil
	case w.chunks != nil:
		return w.chunks.Write(b)
	case int64(len(b)) > w.missing:
		return 0, http.ErrContentLength
	}
	w.missing -= int64(len(b))
	return w.conn.writer.Write(b)
}

func (w *reply) Flush() {
	w.WriteHeader(http.StatusOK)
	w.flush()
}

func (w *reply) flush() {
	if err := w.conn.writer.Flush(); err != nil {
		w.conn.cancel()
	}
}

// finish sends the rest, and reports whether the connection can take another request.
func (w *reply) finish() bool {
	w.WriteHeader(http.StatusOK)
	if w.chunks != nil {
		_ = w.chunks.Close()
		_ = w.trailer().Write(w.conn.writer)
		_, _ = w.conn.writer.WriteString("\r\n")
	}
	err := w.conn.writer.Flush()
	return err == nil && w.missing == 0 && !w.last
}

// trailer returns the trailers that were announced, and those that a handler has marked.
func (w *reply) trailer() http.Header {
	trailer := http.Header{}
	for _, list := range w.trailers {
		for name := range strings.SplitSeq(list, ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			if httpguts.ValidTrailerHeader(name) {
				trailer[name] = w.header[name]
			}
		}
	}
	for key, values := range w.header {
		if name, marked := strings.CutPrefix(key, http.TrailerPrefix); marked {
			trailer[name] = values
		}
	}
	return trailer
}
