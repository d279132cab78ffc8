package kv

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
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
	if err := cmp.Or(err, context.Cause(s.ctx)); err != nil {
		return err
	}
	return persist(ctx, func(ctx context.Context) error {
		_, err := s.js.Publish(ctx, subjects.EventSubject(e.Source, e.Kind), data, jetstream.WithMsgID(e.ID))
		return err
	})
}

// Recent returns, oldest first, the last n events that match among the last searched.
func (s *Store) Recent(ctx context.Context, n, searched int, match func(subjects.Event) bool) ([]subjects.Event, error) {
	stream, err := s.js.Stream(ctx, subjects.EventStream)
	if err != nil {
		return nil, err
	}
	events, state := []subjects.Event{}, stream.CachedInfo().State
	for seq := state.LastSeq; seq >= max(state.FirstSeq, 1) && len(events) < n && state.LastSeq-seq < uint64(searched); seq-- {
		msg, err := stream.GetMsg(ctx, seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		var e subjects.Event
		if json.Unmarshal(msg.Data, &e) == nil && match(e) {
			e.Source = subjects.Who(msg.Subject)
			events = append(events, e)
		}
	}
	slices.Reverse(events)
	return events, nil
}
