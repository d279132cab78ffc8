package kv

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/jsm.go"
	"github.com/nats-io/jsm.go/api"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/metacircular/mcp/subjects"
)

// snapshotAttempts is how often Snapshot tries for a moment in which no bucket changes.
const snapshotAttempts = 5

// restoreStall is longer than NATS waits for the next part of a restore.
const restoreStall = 8 * time.Second

// Snapshot writes each stream of a running store to a folder of its own in dir.
//
// If the buckets never hold still, they are of slightly different moments. Their
// order then makes what changed meanwhile held on its node, and never reverted.
func Snapshot(ctx context.Context, nc *nats.Conn, dir string) error {
	manager, err := jsm.New(nc)
	if err != nil {
		return err
	}
	taken := map[string]uint64{}
	for range snapshotAttempts {
		streams, missing, offline, err := manager.Streams(nil)
		if err != nil || len(missing)+len(offline) > 0 || len(streams) == 0 {
			return fmt.Errorf("list the store's streams: %w", cmp.Or(err, errors.New("not all are available")))
		}
		rank := func(s *jsm.Stream) int { return slices.Index([]string{"KV_services", MetaStream}, s.Name()) }
		slices.SortFunc(streams, func(a, b *jsm.Stream) int { return rank(a) - rank(b) })
		changed := false
		for _, stream := range streams {
			state, err := stream.State()
			if last, ok := taken[stream.Name()]; err == nil && ok && (last == state.LastSeq || stream.Name() == subjects.EventStream) && (!changed || rank(stream) < 0) {
				continue
			}
			changed, taken[stream.Name()] = true, state.LastSeq
			folder := filepath.Join(dir, stream.Name())
			if err = cmp.Or(err, os.RemoveAll(folder)); err == nil {
				_, err = stream.SnapshotToDirectory(ctx, folder, jsm.SnapshotHealthCheck())
			}
			if err != nil {
				return fmt.Errorf("copy the stream %s: %w", stream.Name(), err)
			}
		}
		if !changed {
			break
		}
	}
	return nil
}

// Restore fills a store from what Snapshot wrote. It can be run again after a failure, and leaves alone a store that is whole.
func Restore(ctx context.Context, nc *nats.Conn, dir string, replicas int) error {
	manager, err1 := jsm.New(nc)
	js, err2 := jetstream.New(nc)
	folders, err3 := os.ReadDir(dir)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if whole, err := manager.IsKnownStream(MetaStream); whole || err != nil {
		return err
	}
	// NATS gives up a restore that was cut short only later, and then deletes whatever stream has its name.
	if begun, err := manager.StreamNames(nil); err != nil {
		return err
	} else if replicas > 1 && len(begun) > 0 {
		time.Sleep(restoreStall)
	}
	var names []string
	for _, folder := range folders {
		if folder.Name() != MetaStream {
			names = append(names, folder.Name())
		}
	}
	s := &Store{js: js, opts: Options{Replicas: replicas}}
	for _, name := range append(names, MetaStream) {
		var snapshot struct{ Config api.StreamConfig }
		data, err := os.ReadFile(filepath.Join(dir, name, "backup.json"))
		if err = cmp.Or(err, json.Unmarshal(data, &snapshot)); err == nil {
			if err = js.DeleteStream(ctx, name); errors.Is(err, jetstream.ErrStreamNotFound) {
				err = nil
			}
		}
		if replicas > 1 { // another server may ask for the data before this one knows where to send it
			snapshot.Config.Placement = &api.Placement{Tags: []string{nc.ConnectedServerName()}}
		}
		if snapshot.Config.Replicas = 1; err == nil {
			_, _, err = manager.RestoreSnapshotFromDirectory(ctx, name, filepath.Join(dir, name), jsm.RestoreConfiguration(snapshot.Config))
		}
		if err == nil {
			err = s.ensure(ctx, name)
		}
		if err != nil {
			return fmt.Errorf("restore the stream %s: %w", name, err)
		}
	}
	return nil
}

// Lagging names what not every replica has all of.
func Lagging(ctx context.Context, nc *nats.Conn) (servers []string, err error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	streams := js.ListStreams(ctx)
	for info := range streams.Info() {
		for _, replica := range cmp.Or(info.Cluster, new(jetstream.ClusterInfo)).Replicas {
			if (!replica.Current || replica.Offline) && !slices.Contains(servers, replica.Name) {
				servers = append(servers, replica.Name)
			}
		}
	}
	return servers, streams.Err()
}
