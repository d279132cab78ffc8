package inline

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// A site serves a handler on loopback with net/http, and with a Server before that if it is inline.
type site struct {
	net.Listener
	server *Server
	// handed has the connections for net/http, and counted how many those were.
	handed  chan net.Conn
	counted atomic.Int32
}

func newSite(t *testing.T, inline bool, handler http.HandlerFunc) *site {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	config := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	s := &site{Listener: ln, server: &Server{Config: config, Log: slog.New(slog.DiscardHandler)}, handed: make(chan net.Conn)}
	go func() { _ = config.Serve(handedListener{s, t.Context()}) }()
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go func() {
				rest := conn
				if inline {
					rest = s.server.Serve(t.Context(), conn)
				}
				if rest != nil {
					s.counted.Add(1)
					s.handed <- rest
				}
			}()
		}
	}()
	t.Cleanup(func() { config.Close(); ln.Close() })
	return s
}

type handedListener struct {
	*site
	ctx context.Context
}

func (l handedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.handed:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *site) dial(t *testing.T, text string) *net.TCPConn {
	conn, err := net.Dial("tcp", s.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, text)
	return conn.(*net.TCPConn)
}

// talk sends text and ends its side of the connection. It describes each reply, without what two servers may do differently.
func (s *site) talk(t *testing.T, text string) string {
	conn := s.dial(t, text)
	defer conn.Close()
	_ = conn.CloseWrite()
	var seen strings.Builder
	method, _, _ := strings.Cut(text, " ")
	for reader := bufio.NewReader(conn); ; {
		res, err := http.ReadResponse(reader, &http.Request{Method: method})
		if err != nil {
			return seen.String()
		}
		body, err := io.ReadAll(res.Body)
		dated := res.Header.Get("Date") != ""
		res.Header.Del("Date")
		res.Header.Del("Content-Length")
		fmt.Fprintf(&seen, "%d %v %q %v dated:%v last:%v whole:%v\n", res.StatusCode, res.Header, body, res.Trailer, dated, res.Close, err == nil)
	}
}

// echo describes the request, and answers in the manner that its path names.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "text/plain")
	switch r.URL.Path {
	case "/204":
		w.WriteHeader(http.StatusNoContent)
	case "/304":
		w.Header().Set("Content-Length", "5")
		w.WriteHeader(http.StatusNotModified)
	case "/103":
		w.WriteHeader(http.StatusEarlyHints)
	case "/short":
		w.Header().Set("Content-Length", "5000")
	case "/long":
		w.Header().Set("Content-Length", "1")
	case "/close":
		w.Header().Set("Connection", "close")
	case "/header":
		w.Header()["Odd"], w.Header()["Bad name"] = []string{"a\r\nInjected: 1"}, []string{"b"}
	case "/trailers":
		w.Header().Set("Trailer", "Sum, Other")
		w.(http.Flusher).Flush()
		w.Header().Set("Sum", "1")
		w.Header().Set(http.TrailerPrefix+"Late", "2")
	case "/abort":
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	case "/panic":
		panic("a bug")
	case "/slow":
		time.Sleep(2 * watchAfter)
	}
	fmt.Fprintf(w, "%s %s %s %v %q %v", r.Method, r.Host, r.RequestURI, r.Header, body, r.Trailer)
}

const get = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"

func getPath(path string) string  { return strings.Replace(get, "/", path, 1) }
func getWith(lines string) string { return strings.TrimSuffix(get, "\r\n") + lines + "\r\n\r\n" }
func post(lines, body string) string {
	return "POST / HTTP/1.1\r\nHost: a\r\n" + lines + "\r\n\r\n" + body
}

var plainRequests = []string{
	get, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", getWith("Connection: close"), getWith("A: 1\r\na: 2\r\n folded"),
	post("Content-Length: 3", "abc"), post("Content-Length: 3", "abc\r\n"), post("Content-Length: 0", ""),
	post("Content-Length: 27", get), post("Content-Length: 1\r\nContent-Length: 1", "a"),
	getPath("/204"), getPath("/304"), getPath("/103"), getPath("/short"), getPath("/long"), getPath("/close"), getPath("/header"),
	getPath("/trailers"), getPath("/abort"), getPath("/panic"), getPath("/slow"), getPath("//a/%2F|?b"),
}

var otherRequests = []string{
	"GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\nHost: a\n\n", "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
	"GET / HTTP/1.1\r\nHost: a b\r\n\r\n", "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n", getPath("http://b/"), getPath("/%zz"),
	getWith("Host: b"), getWith("A : 1"), getWith("A: \x00"), getWith("Upgrade: websocket"), getWith("A: " + strings.Repeat("a", maxRequest)),
	post("Transfer-Encoding: chunked", "1\r\na\r\n0\r\nSum: 1\r\n\r\n"), post("Transfer-Encoding: gzip", ""),
	post("Content-Length: 4\r\nTransfer-Encoding: chunked", "0\r\n\r\n"), post("Content-Length: 1\r\nContent-Length: 2", "ab"),
	post("Content-Length: +1", "a"), post("Content-Length: 99", "a"), post("Content-Length: 9223372036854775807", ""),
	post("Content-Length: 1\r\nExpect: 100-continue", "a"), post("Content-Length: 9000", strings.Repeat("a", 9000)),
}

func TestServerAnswersAsNetHTTPDoes(t *testing.T) {
	standard := newSite(t, false, echo)
	for handed, requests := range [][]string{plainRequests, otherRequests} {
		for _, request := range requests {
			text := request
			if !strings.HasPrefix(request, "HEAD") {
				text = get + request + get
			}
			ours := newSite(t, true, echo)
			got, want := ours.talk(t, text), standard.talk(t, text)
			if got != want || want == "" {
				t.Errorf("%.100q got\n%.900swant\n%.900s", request, got, want)
			}
			if int(ours.counted.Load()) != handed {
				t.Errorf("%.100q went to net/http %d times", request, ours.counted.Load())
			}
		}
	}
}

// The two must agree on where each request ends, or one could be smuggled in another.
func TestDamagedRequestsReachTheHandlerAsWithNetHTTP(t *testing.T) {
	ours, standard := newSite(t, true, echo), newSite(t, false, echo)
	pieces := []string{"\r", "\n", "\r\n", " ", "\t", ":", "\x00", "\x7f", "\xff", "0", "Content-Length: 2\r\n", "Transfer-Encoding: chunked\r\n"}
	dice := rand.New(rand.NewPCG(1, 1))
	for range 1500 {
		text := post("A: b\r\nContent-Length: 3", "abc")
		for range 1 + dice.IntN(2) {
			at := 1 + dice.IntN(len(text)-5)
			text = text[:at] + pieces[dice.IntN(len(pieces))] + text[at+dice.IntN(2):]
		}
		got, want := ours.talk(t, text+get), standard.talk(t, text+get)
		// net/http skips an empty line only after a POST.
		if got != want && !strings.Contains(text, "\n\r\n\r") && !strings.Contains(text, "\n\r\n\n") {
			t.Fatalf("%q got\n%swant\n%s", text, got, want)
		}
	}
}

func TestRequestThatComesInPartsIsServed(t *testing.T) {
	s := newSite(t, true, echo)
	conn := s.dial(t, post("Content-Length: 2", "a"))
	for s.counted.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	_, _ = io.WriteString(conn, "b")
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	if body, _ := io.ReadAll(res.Body); !strings.Contains(string(body), `"ab"`) {
		t.Errorf("got %s", body)
	}
}

func TestHangUpCancelsTheRequest(t *testing.T) {
	cancelled := make(chan struct{})
	s := newSite(t, true, func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		close(cancelled)
	})
	s.dial(t, get).Close()
	select {
	case <-cancelled:
	case <-time.After(time.Minute):
		t.Error("the handler still waits")
	}
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	began, proceed := make(chan struct{}), make(chan struct{})
	s := newSite(t, true, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/busy" {
			close(began)
			<-proceed
		}
	})
	idle, busy := s.dial(t, get), s.dial(t, getPath("/busy"))
	<-began
	if _, err := idle.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	go s.server.Shutdown(t.Context())
	if _, err := io.ReadAll(idle); err != nil {
		t.Errorf("the idle connection was not closed: %v", err)
	}
	close(proceed)
	if reply, err := io.ReadAll(busy); err != nil || !strings.Contains(string(reply), "Connection: close") {
		t.Errorf("got %q, %v", reply, err)
	}
}
