package inline

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/metacircular/mcp/agent/internal/tcp"
)

const okReply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

// scriptedApp answers the nth request that it gets, on whatever connection, with the nth reply, and hangs up after one
// that ends in "!".
func scriptedApp(t *testing.T, replies ...string) (url string, dialled *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	var asked, conns atomic.Int32
	serve := func(conn net.Conn) {
		defer conn.Close()
		for reader, last := bufio.NewReader(conn), false; !last; {
			if _, err := http.ReadRequest(reader); err != nil {
				return
			}
			var reply string
			reply, last = strings.CutSuffix(replies[asked.Add(1)-1], "!")
			fmt.Fprint(conn, reply)
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns.Add(1)
			go serve(conn)
		}
	}()
	return "http://" + listener.Addr().String(), &conns
}

func transportTo(url string) *Transport {
	return &Transport{IdleTimeout: time.Minute, Dial: func(context.Context) (Conn, error) {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		if err != nil {
			return nil, err
		}
		return tcp.New(conn), nil
	}}
}

func TestTransport(t *testing.T) {
	for name, c := range map[string]struct {
		method  string
		replies []string
		want    string // of the first of two requests
		then    string
		conns   int32
	}{
		"a connection is used again": {"GET", []string{okReply, okReply}, "200 ok", "200 ok", 1},
		"unless the app says not to": {"GET",
			[]string{"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\na", okReply}, "200 a", "200 ok", 2},
		"a body that ends with a hang-up": {"GET", []string{"HTTP/1.0 200 OK\r\n\r\nall!", okReply}, "200 all", "200 ok", 2},
		"trailers": {"GET", []string{"HTTP/1.1 200 OK\r\nTransfer-Encoding: " +
			"chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n", okReply}, "200 a1", "200 ok", 1},
		"an interim reply": {"GET", []string{"HTTP/1.1 103 Early Hints\r\n\r\n" + okReply, okReply}, "103 200 ok",
			"200 ok", 1},
		"what follows a reply is for nobody": {"HEAD",
			[]string{"HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 418 Stray\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n"}, "200 ", "200 ", 2},
		"a hang-up under a request":       {"GET", []string{okReply, "!", okReply}, "200 ok", "200 ok", 2},
		"but never under a POST":          {"POST", []string{okReply, "!"}, "200 ok", "failed", 1},
		"is tried again only once":        {"GET", []string{okReply, "!", "!"}, "200 ok", "failed", 2},
		"and not after a part of a reply": {"GET", []string{okReply, "HTTP/1.1 2!"}, "200 ok", "failed", 1},
		"a body that is cut short": {"GET", []string{"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nab!", okReply}, "failed",
			"200 ok", 2},
		"endless headers": {"GET",
			[]string{"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", maxReplyHead) + "\r\nContent-Length: 0\r\n\r\n", okReply}, "failed",
			"200 ok", 2},
	} {
		t.Run(name, func(t *testing.T) {
			url, conns := scriptedApp(t, c.replies...)
			transport := transportTo(url)
			defer transport.Close()
			fetch := func() (text string) {
				ctx := httptrace.WithClientTrace(t.Context(),
					&httptrace.ClientTrace{Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
						text += fmt.Sprint(code, " ")
						return nil
					}})
				req, _ := http.NewRequestWithContext(ctx, c.method, url, nil)
				res, err := transport.RoundTrip(req)
				if err != nil {
					return "failed"
				}
				defer res.Body.Close()
				body, err := io.ReadAll(res.Body)
				if err != nil {
					return "failed"
				}
				return fmt.Sprintf("%s%d %s%s", text, res.StatusCode, body, res.Trailer.Get("Sum"))
			}
			if first, second := fetch(), fetch(); first != c.want || second != c.then || conns.Load() != c.conns {
				t.Errorf("got %q and %q on %d connections, want %q and %q on %d", first, second, conns.Load(), c.want, c.then, c.conns)
			}
		})
	}
}

func TestReplyThatIsLeftEndsItsConnection(t *testing.T) {
	url, conns := scriptedApp(t, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
	transport := transportTo(url)
	for _, leave := range []func(*http.Response, func()){
		func(res *http.Response, _ func()) { res.Body.Close() },
		func(_ *http.Response, cancel func()) { cancel() },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		res, err := transport.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		leave(res, cancel)
		if _, err := io.ReadAll(res.Body); err == nil {
			t.Error("the body could still be read")
		}
		cancel()
	}
	if conns.Load() != 2 {
		t.Errorf("%d connections", conns.Load())
	}
}

// status sends a request with no body, and reads all of its reply.
func status(t *testing.T, transport *Transport, method string) int {
	req, _ := http.NewRequestWithContext(t.Context(), method, "http://app", nil)
	res, err := transport.RoundTrip(req)
	if err != nil {
		t.Error(err)
		return 0
	}
	_, _ = io.Copy(io.Discard, res.Body)
	return res.StatusCode
}

func TestOnlyASafeRequestGetsASpare(t *testing.T) {
	for method, want := range map[string]int32{"GET": 1, "POST": 0} {
		broken, spares := scriptedApp(t, "!")
		working, _ := scriptedApp(t, okReply)
		transport := transportTo(working)
		transport.Spare = func() Conn {
			conn, _ := transportTo(broken).Dial(t.Context())
			return conn
		}
		if got := status(t, transport, method); got != 200 || spares.Load() != want {
			t.Errorf("%s got %d after %d spares", method, got, spares.Load())
		}
		transport.Close()
	}
}

func TestRequestThatWaitsForADialTakesAConnectionThatComesFree(t *testing.T) {
	url, _ := scriptedApp(t, okReply, okReply)
	transport := transportTo(url)
	defer transport.Close()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	first, err := transport.RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	transport.Dial = func(context.Context) (Conn, error) {
		_, _ = io.Copy(io.Discard, first.Body)
		<-t.Context().Done()
		return nil, t.Context().Err()
	}
	if got := status(t, transport, http.MethodPost); got != 200 {
		t.Errorf("got %d", got)
	}
}
