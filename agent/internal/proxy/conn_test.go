package proxy

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"testing/iotest"
)

type sent struct {
	net.Conn
	io.Reader
}

func (s sent) Read(p []byte) (int, error) { return s.Reader.Read(p) }

// Whatever a client sends, looking for its ClientHello must leave every byte for the app.
func FuzzPeekHello(f *testing.F) {
	client, server := net.Pipe()
	go tls.Client(client, &tls.Config{ServerName: "notes.example.com"}).Handshake() //nolint:errcheck // it gets no answer
	real := &clientConn{Conn: server}
	if hello, err := real.peekHello(); err != nil || hello.ServerName != "notes.example.com" {
		f.Fatalf("got %v, %v", hello, err)
	}
	server.Close()
	f.Add(append(real.unread, "early data"...))
	f.Add(real.unread[:100])
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		conn := &clientConn{Conn: sent{server, iotest.HalfReader(bytes.NewReader(data))}}
		hello, err := conn.peekHello()
		if again, _ := io.ReadAll(conn); !bytes.Equal(again, data) || (hello == nil) == (err == nil) {
			t.Fatalf("got %v, %v, and then %q", hello, err, again)
		}
	})
}
