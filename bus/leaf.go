package bus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/metacircular/mcp/subjects"
)

const (
	// betterInterval is how often a link on a fallback address tries the better ones.
	betterInterval = 5 * time.Second
	// NATS has no callback for the state of a leaf link, so it is polled.
	linkPoll = 500 * time.Millisecond
	// linkTimeout is for a master that is known to be there. To give up sooner would waste what a busy one has done.
	linkTimeout = handshakeSeconds * time.Second
)

var (
	errNotAccepted = errors.New("the master answered but did not accept this node; if it was removed, join it again")
	errBusy        = errors.New("the master is busy or starting, and cannot take this node yet")
)

// LeafConfig configures an agent's NATS server.
type LeafConfig struct {
	Node string
	// Addresses are the hub's, best first: HOST:PORT or wss://HOST:PORT.
	Addresses func() []string
	// Nodes returns the size of the fleet, so that its nodes do not all return at once.
	Nodes func() int
	TLS   *tls.Config
	// Credentials is the path of a NATS creds file.
	Credentials string
	Log         *slog.Logger
}

// A Leaf is a NATS server that listens nowhere and dials the hub. It chooses the
// address itself, because NATS rotates through a list with no preference and
// cannot mix TLS and WebSocket in one.
type Leaf struct {
	// Conn stays connected whether or not the hub is. What it publishes while
	// there is no link is lost.
	Conn *nats.Conn

	cfg    LeafConfig
	server *server.Server
	log    *serverLog
}

// StartLeaf starts a leaf that has no link until Link runs.
func StartLeaf(cfg LeafConfig) (*Leaf, error) {
	l := &Leaf{cfg: cfg, log: newServerLog(cfg.Log)}
	var err error
	if l.server, err = startServer(l.options(nil), l.log); err != nil {
		return nil, err
	}
	if l.Conn, err = connectInProcess(l.server, cfg.Log); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close stops the leaf, after Link has returned.
func (l *Leaf) Close() {
	l.Conn.Close()
	l.server.Shutdown()
	l.server.WaitForShutdown()
}

// Link keeps a link to the hub's best address that works, until ctx ends. For
// each link it runs session, whose context ends with the link.
func (l *Leaf) Link(ctx context.Context, session func(ctx context.Context, address string)) {
	lastErr, pacing := "", pace{random: rand.N[time.Duration]}
	for ctx.Err() == nil {
		began := time.Now()
		_, address, err := First(ctx, l.cfg.Addresses(), func(attempt context.Context, address string) (none struct{}, err error) {
			if _, err := l.probe(attempt, address); err != nil {
				return none, err
			}
			return none, l.connect(ctx, address)
		})
		if err != nil {
			if err.Error() != lastErr && ctx.Err() == nil {
				l.cfg.Log.Warn("no link to the master; still trying", "err", err)
			}
			lastErr = err.Error()
			Sleep(ctx, pacing.wait(time.Since(began), l.cfg.Nodes()))
			continue
		}
		lastErr, pacing.spread = "", 0
		l.cfg.Log.Info("linked to the master", "address", address)
		l.stayLinked(ctx, address, session)
	}
}

// connect links to an address at which the master has answered.
func (l *Leaf) connect(ctx context.Context, address string) error {
	remote, err := url.Parse(natsURL(address))
	if err != nil {
		return err
	}
	// NATS refuses a URL while it takes an earlier attempt at it to be under way, which after a race at its end is for ever.
	remote.Fragment = nuid.Next()
	l.log.denied.Store(false)
	l.log.failed.Store(false)
	if err := l.server.ReloadOptions(l.options(remote)); err != nil {
		return err
	}
	err = l.awaitLink(ctx)
	if err != nil {
		l.unlink()
	}
	return err
}

func (l *Leaf) awaitLink(ctx context.Context) error {
	began := time.Now()
	for pause := 5 * time.Millisecond; !l.Linked(); pause = min(pause+pause/4, linkPoll) {
		switch waited := time.Since(began); {
		case l.log.denied.Load() && waited > AddressTimeout: // not sooner, so that a removed node comes seldom
			return errNotAccepted
		case waited > linkTimeout, l.log.failed.Load() && waited > AddressTimeout:
			return errBusy
		}
		if !Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
	return nil
}

// probe checks that the master is at an address.
func (l *Leaf) probe(ctx context.Context, address string) (none struct{}, err error) {
	conn, err := (&tls.Dialer{Config: l.cfg.TLS}).DialContext(ctx, "tcp", strings.TrimPrefix(address, Websocket))
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return none, fmt.Errorf("%w, unless something else is at that address (%w)", errBusy, err)
	} else if err != nil {
		return none, err
	}
	return none, conn.Close()
}

// stayLinked returns when the link has gone or a better address works.
func (l *Leaf) stayLinked(ctx context.Context, address string, session func(context.Context, string)) {
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { session(ctx, address) })
	tasks.Go(func() {
		all := l.cfg.Addresses()
		better := all[:max(slices.Index(all, address), 0)]
		for len(better) > 0 && Sleep(ctx, betterInterval) {
			if _, _, err := First(ctx, better, l.probe); err == nil {
				cancel()
			}
		}
	})
	for Sleep(ctx, linkPoll) {
		if !l.Linked() {
			l.cfg.Log.Warn("lost the link to the master", "address", address)
			break
		}
	}
	cancel()
	tasks.Wait()
	l.unlink()
}

// Linked reports whether there is a link. It looks for the hub's interest in heartbeats, which arrives only once it
// has accepted the node's credentials.
func (l *Leaf) Linked() bool {
	return l.server.GlobalAccount().SubscriptionInterest(subjects.HeartbeatSubject(l.cfg.Node))
}

func (l *Leaf) unlink() {
	if err := l.server.ReloadOptions(l.options(nil)); err != nil {
		l.cfg.Log.Warn("could not close the link to the master", "err", err)
	}
}

func (l *Leaf) options(remote *url.URL) *server.Options {
	opts := baseOptions(l.cfg.Node)
	opts.DontListen = true
	opts.LeafNode.ReconnectInterval = time.Hour // Link does the reconnecting
	if remote != nil {
		opts.LeafNode.Remotes = []*server.RemoteLeafOpts{{
			URLs:              []*url.URL{remote},
			Credentials:       l.cfg.Credentials,
			TLSConfig:         l.cfg.TLS.Clone(),
			TLSHandshakeFirst: remote.Scheme == "tls",
			TLSTimeout:        linkTimeout.Seconds(),
			DialTimeout:       AddressTimeout,
			FirstInfoTimeout:  linkTimeout,
			Compression:       opts.LeafNode.Compression,
		}}
	}
	return opts
}

// Sleep waits for d and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
