package bus

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	handshakeSeconds = 10
	startTimeout     = 30 * time.Second
	// With these, a frozen leaf link is noticed in 6 s; NATS's defaults take minutes.
	leafPingInterval = 2 * time.Second
	leafMaxPingsOut  = 2
)

func baseOptions(name string) *server.Options {
	// By default NATS remembers 10,000 connections that have ended, with their credentials, and each command is one.
	opts := &server.Options{ServerName: name, NoSigs: true, MaxClosedClients: 1}
	opts.LeafNode.PingInterval, opts.LeafNode.MaxPingsOut = leafPingInterval, leafMaxPingsOut
	// Compression costs the hub most of a megabyte for each link.
	opts.LeafNode.Compression.Mode = server.CompressionOff
	return opts
}

func startServer(opts *server.Options, logger *serverLog) (*server.Server, error) {
	s, err := server.NewServer(opts)
	if err != nil {
		return nil, fmt.Errorf("configure the bus: %w", err)
	}
	s.SetLogger(logger, false, false)
	s.Start()
	for deadline := time.Now().Add(startTimeout); err == nil; {
		ready := s.ReadyForConnections(10 * time.Millisecond)
		switch {
		case len(logger.fatal) > 0:
			err = errors.New(<-logger.fatal)
		case ready:
			return s, nil
		case time.Now().After(deadline):
			err = fmt.Errorf("not ready after %v", startTimeout)
		}
	}
	s.Shutdown()
	return nil, fmt.Errorf("start the bus: %w", err)
}

func connectInProcess(s *server.Server, log *slog.Logger, options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect("", append(options, nats.InProcessServer(s), nats.MaxReconnects(-1), nats.SyncQueueLen(replyQueue),
		nats.Timeout(startTimeout),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("bus error", "err", err) }))...)
}

// serverLog passes a NATS server's log to slog. The server reports a failure to start, or to link, only by logging it.
type serverLog struct {
	log   *slog.Logger
	fatal chan string
	// failed is set by any error, and denied by a hub's refusal of a leaf's credentials.
	failed, denied atomic.Bool
}

func newServerLog(log *slog.Logger) *serverLog {
	return &serverLog{log: log.With("part", "nats"), fatal: make(chan string, 1)}
}

func (l *serverLog) Errorf(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	if strings.Contains(strings.ToLower(text), nats.AUTHORIZATION_ERR) {
		l.denied.Store(true)
	}
	l.failed.Store(true)
	l.log.Warn(text)
}

func (l *serverLog) Noticef(format string, v ...any) { l.log.Debug(fmt.Sprintf(format, v...)) }
func (l *serverLog) Warnf(format string, v ...any)   { l.log.Warn(fmt.Sprintf(format, v...)) }
func (l *serverLog) Debugf(string, ...any)           {}
func (l *serverLog) Tracef(string, ...any)           {}

func (l *serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, v...):
	default:
		l.log.Error(fmt.Sprintf(format, v...))
	}
}
