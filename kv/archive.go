package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// An Archive is JSON values that are written once and seldom read, and so are
// not kept in memory.
type Archive[T any] struct{ bucket jetstream.KeyValue }

// OpenArchive opens a bucket as an archive. A Table may have its other keys.
func OpenArchive[T any](ctx context.Context, s *Store, bucket string) (*Archive[T], error) {
	b, err := s.bucket(ctx, bucket)
	return &Archive[T]{b}, err
}

// Add stores a value. A key that is there already keeps its value.
func (a *Archive[T]) Add(ctx context.Context, key string, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = a.bucket.Create(ctx, key, data)
	}
	if err != nil && !errors.Is(err, jetstream.ErrKeyExists) {
		return fmt.Errorf("write %s in bucket %s: %w", key, a.bucket.Bucket(), err)
	}
	return nil
}

// Get returns a key's value and whether it is there.
func (a *Archive[T]) Get(ctx context.Context, key string) (value T, ok bool, err error) {
	entry, err := a.bucket.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return value, false, nil
	} else if err != nil {
		return value, false, err
	}
	return value, true, json.Unmarshal(entry.Value(), &value)
}

// Delete removes a key.
func (a *Archive[T]) Delete(ctx context.Context, key string) error { return a.bucket.Delete(ctx, key) }
