package kv

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/metacircular/mcp/subjects"
)

func TestCopyResumesAndKeepsTheEventsNumbers(t *testing.T) {
	ctx, from, to := t.Context(), connect(t), connect(t)
	lone := must(Open(ctx, from, Options{}))
	numbers := must(Load[int](ctx, lone, "numbers", ">"))
	err := errors.Join(numbers.Put("a", 1), numbers.Put("gone", 2), numbers.Delete("gone"))
	event := func(i int) subjects.Event { return subjects.Event{ID: fmt.Sprint(i), Source: "rift", Kind: "test"} }
	const events = 2*copyWindow + 10
	for i := range events {
		err = errors.Join(err, lone.Publish(ctx, event(i)))
	}
	stream := must(lone.js.Stream(ctx, subjects.EventStream))
	if err := errors.Join(err, stream.Purge(ctx, jetstream.WithPurgeSequence(5)), stream.DeleteMsg(ctx, 9)); err != nil {
		t.Fatal(err)
	}

	// The first try is cut short by a stream that takes only some of the events.
	js, small := must(jetstream.New(to)), eventStreamConfig
	small.FirstSeq, small.MaxMsgs, small.Discard = 5, copyWindow+3, jetstream.DiscardNew
	must(js.CreateStream(ctx, small))
	if Copy(ctx, from, to, 1) == nil {
		t.Fatal("a copy that was cut short succeeded")
	} else if _, err := Open(ctx, to, Options{Replicas: 3}); !errors.Is(err, errUnfilled) {
		t.Fatalf("opening half a copy: %v", err)
	}
	small.MaxMsgs = -1
	must(js.UpdateStream(ctx, small))
	if err := Copy(ctx, from, to, 1); err != nil {
		t.Fatal(err)
	}

	copied := must(Open(ctx, to, Options{}))
	if err := errors.Join(copied.Publish(ctx, event(events-1)), must(Load[int](ctx, copied, "numbers", ">")).Update("a", func(n *int) error { *n += 10; return nil }), Copy(ctx, from, to, 1)); err != nil {
		t.Fatal(err)
	}
	if got := must(Load[int](ctx, copied, "numbers", ">")).All(); fmt.Sprint(got) != "[11]" {
		t.Errorf("the bucket holds %v", got)
	}
	got, want := must(copied.Events(ctx, subjects.EventsRequest{})), must(lone.Events(ctx, subjects.EventsRequest{}))
	if len(want.Items) != events-5 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %d events up to %d, want %d up to %d", len(got.Items), got.Next, len(want.Items), want.Next)
	}
}
