package kv

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/metacircular/mcp/subjects"
)

var eventStreamConfig = jetstream.StreamConfig{
	Name:       subjects.EventStream,
	Subjects:   []string{"mcp.event.>"},
	Storage:    jetstream.FileStorage,
	MaxAge:     30 * 24 * time.Hour,
	MaxBytes:   256 << 20,
	MaxMsgSize: 64 << 10,
	// Duplicates is how long an agent can repeat an event whose ack it missed.
	Duplicates: 10 * time.Minute,
}

// Publish stores an event.
func (s *Store) Publish(ctx context.Context, e subjects.Event) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	_, err = s.js.Publish(ctx, subjects.EventSubject(e.Source, e.Kind), data, jetstream.WithMsgID(e.ID))
	return err
}
