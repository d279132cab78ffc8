package bus

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/subjects"
)

func TestAnAttemptThatHangsDoesNotBlockTheNext(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	log, certified := slog.New(slog.DiscardHandler), httptest.NewTLSServer(nil)
	certified.Close()
	opts := baseOptions("hub")
	opts.Host, opts.Port, opts.LeafNode.Host, opts.LeafNode.Port = "127.0.0.1", -1, "127.0.0.1", -1
	opts.LeafNode.TLSConfig, opts.LeafNode.TLSHandshakeFirst = &tls.Config{Certificates: certified.TLS.Certificates}, true
	hub, err := startServer(opts, newServerLog(log))
	check(err)
	defer hub.Shutdown()
	nc, err := connectInProcess(hub, log)
	check(err)
	defer nc.Close()
	_, err = nc.Subscribe(subjects.HeartbeatSubject("*"), func(*nats.Msg) {})
	check(err)

	// The first connection gets no answer.
	front, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	defer front.Close()
	first, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	go func() {
		for n := 1; ; n++ {
			conn, err := front.Accept()
			if err != nil {
				return
			}
			defer conn.Close()
			if n == 1 {
				giveUp()
			} else if back, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: opts.LeafNode.Port}); err == nil {
				defer back.Close()
				go func() { _, _ = io.Copy(conn, back) }()
				go func() { _, _ = io.Copy(back, conn) }()
			}
		}
	}()

	leaf, err := StartLeaf(LeafConfig{Node: "rift", TLS: &tls.Config{InsecureSkipVerify: true}, Log: log})
	check(err)
	defer leaf.Close()
	if err := leaf.connect(first, front.Addr().String()); err == nil {
		t.Fatal("it linked with no answer")
	}
	second, cancel := context.WithTimeout(t.Context(), startTimeout)
	defer cancel()
	err = leaf.connect(second, front.Addr().String())
	check(err)
}

func TestAHubThatHangsUpIsBusyAndHasNotRefused(t *testing.T) {
	t.Parallel()
	front, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer front.Close()
	go func() {
		for conn, err := front.Accept(); err == nil; conn, err = front.Accept() {
			conn.Close()
		}
	}()
	leaf, err := StartLeaf(LeafConfig{Node: "rift", TLS: &tls.Config{InsecureSkipVerify: true}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer leaf.Close()
	if err := leaf.connect(t.Context(), front.Addr().String()); !errors.Is(err, errBusy) {
		t.Errorf("got %v", err)
	}
}
