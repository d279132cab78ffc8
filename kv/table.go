package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// writeTimeout bounds a write. The caller's context does not: a write abandoned
// half-way would leave memory and disk in disagreement.
const writeTimeout = 15 * time.Second

// A Table is the JSON values of some keys of a bucket, mirrored in memory. The
// values that it returns are shared: change them only through Update or Put.
type Table[T any] struct {
	bucket jetstream.KeyValue

	writing sync.Mutex // held through a write, so that readers never wait for the disk

	mu   sync.RWMutex
	rows map[string]row[T]
}

type row[T any] struct {
	value    T
	revision uint64
}

// Load reads the keys of a bucket that match a NATS filter, such as ">" for all.
func Load[T any](ctx context.Context, s *Store, bucket, filter string) (*Table[T], error) {
	b, err := s.bucket(ctx, bucket)
	if err != nil {
		return nil, err
	}
	t := &Table[T]{bucket: b, rows: map[string]row[T]{}}
	watcher, err := b.Watch(ctx, filter, jetstream.IgnoreDeletes())
	if err != nil {
		return nil, fmt.Errorf("read bucket %s: %w", bucket, err)
	}
	defer watcher.Stop() //nolint:errcheck // the server drops an idle watcher
	for entry := range watcher.Updates() {
		if entry == nil { // marks the end of the stored values
			return t, nil
		}
		if err := t.remember(entry.Key(), entry.Value(), entry.Revision()); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("read bucket %s: ended early: %w", bucket, ctx.Err())
}

// Get returns a key's value, or the zero value and false.
func (t *Table[T]) Get(key string) (T, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r, ok := t.rows[key]
	return r.value, ok
}

// All returns every value, in the order of the keys.
func (t *Table[T]) All() []T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all := make([]T, 0, len(t.rows))
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		all = append(all, t.rows[key].value)
	}
	return all
}

// Put stores a value.
func (t *Table[T]) Put(key string, value T) error {
	return t.Update(key, func(v *T) error { *v = value; return nil })
}

// ErrDelete, from Update's function, deletes the key.
var ErrDelete = errors.New("delete the key")

// Update stores what change makes of a copy of a key's value, or of the zero
// value. If change fails or changes nothing, nothing is written.
func (t *Table[T]) Update(key string, change func(*T) error) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	old, exists := t.rows[key] // only writers change rows
	before, err := json.Marshal(old.value)
	var value T
	if err := errors.Join(err, json.Unmarshal(before, &value)); err != nil {
		return err
	}
	if err := change(&value); errors.Is(err, ErrDelete) {
		return t.delete(key)
	} else if err != nil {
		return err
	}
	after, err := json.Marshal(value)
	if err != nil || slices.Equal(before, after) {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	var revision uint64
	if exists {
		revision, err = t.bucket.Update(ctx, key, after, old.revision)
	} else {
		revision, err = t.bucket.Create(ctx, key, after)
	}
	if err != nil {
		return t.failed(key, err)
	}
	return t.remember(key, after, revision)
}

// Delete removes a key, if it is there.
func (t *Table[T]) Delete(key string) error {
	return t.Update(key, func(*T) error { return ErrDelete })
}

func (t *Table[T]) delete(key string) error {
	old, exists := t.rows[key]
	if !exists {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	if err := t.bucket.Delete(ctx, key, jetstream.LastRevision(old.revision)); err != nil {
		return t.failed(key, err)
	}
	t.forget(key)
	return nil
}

// failed reads a key back, since a write that failed may yet have been stored,
// or have failed because memory was behind.
func (t *Table[T]) failed(key string, cause error) error {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout)
	defer cancel()
	if entry, err := t.bucket.Get(ctx, key); err == nil {
		cause = errors.Join(cause, t.remember(key, entry.Value(), entry.Revision()))
	} else if errors.Is(err, jetstream.ErrKeyNotFound) {
		t.forget(key)
	}
	return fmt.Errorf("write %s in bucket %s: %w", key, t.bucket.Bucket(), cause)
}

func (t *Table[T]) remember(key string, data []byte, revision uint64) error {
	r := row[T]{revision: revision}
	if err := json.Unmarshal(data, &r.value); err != nil {
		return fmt.Errorf("key %s in bucket %s is damaged: %w", key, t.bucket.Bucket(), err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows[key] = r
	return nil
}

func (t *Table[T]) forget(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.rows, key)
}
