package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/metacircular/mcp/agent/internal/inline"
)

// A body is a request's, and knows whether it can be sent again. Closing it does
// nothing, since a transport closes one even if it could not connect.
type body struct {
	source io.Reader
	// whole is all of it, if it was short enough to keep. It can then be sent inline, and sent again.
	whole                   []byte
	touched, ended, tooLong atomic.Bool
}

// newBody returns nil for a request that has none.
func newBody(r *http.Request) (*body, error) {
	if r.ContentLength == 0 {
		return nil, nil
	}
	b := &body{source: r.Body}
	if r.ContentLength > 0 && r.ContentLength <= inline.MaxBody && r.Header["Expect"] == nil {
		b.whole = make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, b.whole); err != nil {
			return nil, err
		}
		b.ended.Store(true)
	}
	return b, nil
}

func (b *body) Read(p []byte) (int, error) {
	// A transport reads once more after the end, and drops the reply if that fails. By then the reply may have begun,
	// and the server has closed the source.
	if b.ended.Load() {
		return 0, io.EOF
	}
	b.touched.Store(true)
	n, err := b.source.Read(p)
	if err == io.EOF {
		b.ended.Store(true)
	} else if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		b.tooLong.Store(true)
	}
	return n, err
}

func (b *body) Close() error { return nil }

// replayable is true whatever an attempt does, and unspent only so far.
func (b *body) replayable() bool { return b == nil || b.whole != nil }
func (b *body) unspent() bool    { return b.replayable() || !b.touched.Load() }

func (b *body) unfinished() bool { return b != nil && !b.ended.Load() }

// wasTooLong reports whether max_body has cut it off.
func (b *body) wasTooLong() bool { return b != nil && b.tooLong.Load() }

// attach gives a request the body from its start.
func (b *body) attach(r *http.Request) {
	if b != nil && b.whole != nil {
		r.Body = io.NopCloser(bytes.NewReader(b.whole))
	} else if b != nil {
		r.Body = b
	}
}

// A lateCloser is a reply that came before the end of its request's body. Closing it
// waits for that body over HTTP/2, and the client may be waiting for the trailers.
type lateCloser struct{ io.ReadCloser }

func (c lateCloser) Close() error {
	go c.ReadCloser.Close() // it ends with the request
	return nil
}
