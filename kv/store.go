// Package kv is the master's store: typed JetStream buckets and the event
// stream. A write is on disk when it returns, and is a compare-and-set, so a
// writer that has fallen behind fails instead of overwriting.
package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Format is the version of the store's layout that this release reads and writes.
const Format = 1

const (
	metaBucket = "meta"
	formatKey  = "format"
)

// A Store is an open store.
type Store struct {
	js jetstream.JetStream
}

// Open opens the store behind a connection, making it if it is empty. It refuses
// a store of a newer format before changing anything.
func Open(ctx context.Context, nc *nats.Conn) (*Store, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	s := &Store{js: js}
	if err := s.checkFormat(ctx); err != nil {
		return nil, err
	}
	if _, err := js.CreateOrUpdateStream(ctx, eventStreamConfig); err != nil {
		return nil, fmt.Errorf("open the event stream: %w", err)
	}
	return s, nil
}

func (s *Store) checkFormat(ctx context.Context) error {
	meta, err := s.bucket(ctx, metaBucket)
	if err != nil {
		return err
	}
	entry, err := meta.Get(ctx, formatKey)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		_, err = meta.Create(ctx, formatKey, []byte(strconv.Itoa(Format)))
		return err
	} else if err != nil {
		return err
	}
	if format, err := strconv.Atoi(string(entry.Value())); err != nil || format > Format {
		return fmt.Errorf("the store has format %s and this mcp-master knows format %d at most; run a newer mcp-master", entry.Value(), Format)
	}
	return nil
}

func (s *Store) bucket(ctx context.Context, name string) (jetstream.KeyValue, error) {
	bucket, err := s.js.KeyValue(ctx, name)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		bucket, err = s.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, Storage: jetstream.FileStorage})
	}
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", name, err)
	}
	return bucket, nil
}
