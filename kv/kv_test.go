package kv

import (
	"context"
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

func TestReplacedWriterIsFenced(t *testing.T) {
	nc := connect(t)
	load := func() (*Store, *Table[int]) {
		s := must(Open(t.Context(), nc, Options{}))
		return s, must(Load[int](t.Context(), s, "numbers", ">"))
	}
	store, old := load()
	if err := errors.Join(old.Put("a", 1), old.Put("gone", 2), old.Delete("gone")); err != nil {
		t.Fatal(err)
	}
	_, successor := load()
	if old.Put("untouched", 5) == nil || !errors.Is(context.Cause(store.Context()), ErrReplaced) {
		t.Fatal("the writer that was replaced goes on")
	}
	if err := successor.Update("a", func(n *int) error { *n += 10; return nil }); err != nil {
		t.Fatal(err)
	}
	if _, last := load(); fmt.Sprint(last.All()) != "[11]" {
		t.Errorf("the bucket holds %v", last.All())
	}
}

func TestNewerStoreIsRefused(t *testing.T) {
	nc := connect(t)
	if err := must(must(Open(t.Context(), nc, Options{})).bucket(t.Context(), metaBucket)).write(formatKey, []byte("99")); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), nc, Options{}); err == nil || !strings.Contains(err.Error(), "format 99") {
		t.Errorf("got %v", err)
	}
}

func TestLostBucketIsNotMadeAgain(t *testing.T) {
	nc := connect(t)
	s := must(Open(t.Context(), nc, Options{}))
	if err := errors.Join(s.Prepare(t.Context(), "numbers"), s.js.DeleteKeyValue(t.Context(), "numbers")); err != nil {
		t.Fatal(err)
	}
	if err := must(Open(t.Context(), nc, Options{})).Prepare(t.Context(), "numbers"); err == nil || !strings.Contains(err.Error(), "lost its bucket numbers") {
		t.Errorf("got %v", err)
	}
}

func TestIndexFollowsItsTable(t *testing.T) {
	table := must(Load[string](t.Context(), must(Open(t.Context(), connect(t), Options{})), "words", ">"))
	err := errors.Join(table.Put("b", "red red"), table.Put("c", "red blue"))
	byWord := table.Index(strings.Fields)
	if err := errors.Join(err, table.Put("a", "blue"), table.Put("b", "blue green"), table.Put("d", "green"), table.Delete("d")); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%q %q %q", byWord.Get("red"), byWord.Get("green"), byWord.Get("blue")); got != `["red blue"] ["blue green"] ["blue" "blue green" "red blue"]` {
		t.Errorf("got %s", got)
	}
}
