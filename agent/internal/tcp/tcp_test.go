package tcp

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

func pair(t *testing.T) (near, far *Conn) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	dialled, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := ln.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dialled.Close(); accepted.Close() })
	return New(dialled), New(accepted)
}

func TestMoreThanTheKernelHoldsArrivesWhole(t *testing.T) {
	near, far := pair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		if n, err := near.Write(sent); n != len(sent) || err != nil {
			t.Errorf("wrote %d: %v", n, err)
		}
		near.Close()
	}()
	if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	for name, c := range map[string]struct {
		cause func(near, far *Conn)
		want  error
	}{
		"a deadline": {func(near, _ *Conn) { _ = near.SetReadDeadline(time.Now()) }, os.ErrDeadlineExceeded},
		"a close":    {func(near, _ *Conn) { near.Close() }, net.ErrClosed},
		"a reset":    {func(_, far *Conn) { _ = far.SetLinger(0); far.Close() }, syscall.ECONNRESET},
	} {
		near, far := pair(t)
		c.cause(near, far)
		_, err := near.Read(make([]byte, 1))
		op, ok := err.(*net.OpError)
		if !ok || op.Op != "read" || !errors.Is(err, c.want) || op.Timeout() != (c.want == os.ErrDeadlineExceeded) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestSilent(t *testing.T) {
	near, far := pair(t)
	if !near.Silent() {
		t.Error("a new connection is not silent")
	}
	_, _ = far.Write([]byte("ab"))
	_, _ = near.Read(make([]byte, 1))
	if near.Silent() {
		t.Error("it is silent with a byte to read")
	}
	far.Close()
	if rest, _ := io.ReadAll(near); string(rest) != "b" || near.Silent() {
		t.Errorf("after a hang-up it read %q, and is silent: %v", rest, near.Silent())
	}
}
