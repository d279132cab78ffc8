package kv

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func connect(t *testing.T) *nats.Conn {
	s := must(server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	nc := must(nats.Connect("", nats.InProcessServer(s)))
	t.Cleanup(nc.Close)
	return nc
}

func TestWriterThatIsBehindFailsAndCatchesUp(t *testing.T) {
	s := must(Open(t.Context(), connect(t)))
	load := func() *Table[int] { return must(Load[int](t.Context(), s, "numbers", ">")) }
	ahead, behind := load(), load()
	if err := errors.Join(ahead.Put("a", 1), ahead.Put("gone", 2), ahead.Delete("gone")); err != nil {
		t.Fatal(err)
	}
	add := func(n *int) error { *n += 10; return nil }
	if behind.Update("a", add) == nil {
		t.Fatal("a write over an unseen value succeeded")
	}
	if err := errors.Join(behind.Update("a", add), behind.Put("gone", 3)); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(load().All()); got != "[11 3]" {
		t.Errorf("the bucket holds %s", got)
	}
}

func TestNewerStoreIsRefused(t *testing.T) {
	nc := connect(t)
	meta := must(must(Open(t.Context(), nc)).bucket(t.Context(), metaBucket))
	must(meta.PutString(t.Context(), formatKey, "99"))
	if _, err := Open(t.Context(), nc); err == nil || !strings.Contains(err.Error(), "format 99") {
		t.Errorf("got %v", err)
	}
}
