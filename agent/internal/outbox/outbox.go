// Package outbox carries a node's events to the master's stream, in order and
// once each. While there is no link it keeps the newest in memory.
package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

const (
	capacity   = 1024
	ackTimeout = 3 * time.Second
	retryDelay = 500 * time.Millisecond
)

// An Outbox is a queue of one node's events.
type Outbox struct {
	node  string
	log   *slog.Logger
	queue chan subjects.Event
}

// New returns an empty outbox.
func New(node string, log *slog.Logger) *Outbox {
	return &Outbox{node: node, log: log, queue: make(chan subjects.Event, capacity)}
}

// Emit logs and queues an event. It never waits.
func (o *Outbox) Emit(e subjects.Event) {
	e.ID, e.Time, e.Source, e.Node = nuid.Next(), time.Now().UTC(), o.node, o.node
	e.Message = fmt.Sprintf("%.2000s", e.Message) // the stream refuses a large event, which would block the rest
	if e.Severity == "" {
		e.Severity = subjects.SeverityInfo
	}
	o.log.Info(e.Message, "event", e.Kind)
	for {
		select {
		case o.queue <- e:
			return
		default:
		}
		select {
		case <-o.queue:
		default:
		}
	}
}

// Run delivers events until ctx ends.
func (o *Outbox) Run(ctx context.Context, nc *nats.Conn) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-o.queue:
			for !send(ctx, nc, e) && bus.Sleep(ctx, retryDelay) {
			}
		}
	}
}

// send reports whether the stream has the event. The id lets it drop a repeat.
func send(ctx context.Context, nc *nats.Conn, e subjects.Event) bool {
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	data, _ := json.Marshal(e)
	js, err := jetstream.New(nc)
	if err == nil {
		_, err = js.Publish(ctx, subjects.EventSubject(e.Source, e.Kind), data, jetstream.WithMsgID(e.ID))
	}
	return err == nil
}
