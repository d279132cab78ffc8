package proxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/metacircular/mcp/agent/internal/inline"
)

func TestABodyStaysAtItsEndOnceTheReplyHasBegun(t *testing.T) {
	const length = inline.MaxBody + 1
	lastRead := make(chan error, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b, err := newBody(r)
		if err == nil {
			_, err = io.CopyN(io.Discard, b, length)
		}
		if err == nil {
			err = http.NewResponseController(w).Flush()
		}
		if err == nil {
			_, err = b.Read(make([]byte, 1))
		}
		lastRead <- err
	}))
	defer server.Close()

	res, err := server.Client().Post(server.URL, "text/plain", strings.NewReader(strings.Repeat("x", length)))
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if err := <-lastRead; err != io.EOF {
		t.Errorf("the read after the end gave %v", err)
	}
}
