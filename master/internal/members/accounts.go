package members

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/state"
)

const followInterval = 250 * time.Millisecond

// FollowAccounts keeps a master's hub in line with the store while another leads, until ctx ends.
// It opens the hub once that has every revocation.
func FollowAccounts(ctx context.Context, hub *bus.Hub, log *slog.Logger) {
	store := kv.Reader{Conn: hub.Conn}
	var revoked, nodes uint64
	var lastErr string
	for ok := true; ok; ok = bus.Sleep(ctx, followInterval) {
		var err error
		if !hub.Opened() {
			err = store.Whole(ctx)
		}
		if err == nil {
			revoked, err = store.Scan(ctx, "revoked", ">", revoked, decoded(func(r state.Revocation) error { return r.Apply(hub) }))
		}
		if err == nil {
			nodes, err = store.Scan(ctx, "nodes", ">", nodes, decoded(func(n state.Node) error { return n.Admit(hub) }))
		}
		if err == nil {
			hub.Open()
			lastErr = ""
		} else if ctx.Err() == nil && err.Error() != lastErr {
			lastErr = err.Error()
			log.Warn("waiting for the store, which needs two masters of three", "err", err)
		}
	}
}

func decoded[T any](each func(T) error) func(string, []byte) error {
	return func(_ string, data []byte) error {
		var v T
		if len(data) == 0 {
			return nil
		} else if err := json.Unmarshal(data, &v); err != nil {
			return err
		}
		return each(v)
	}
}
