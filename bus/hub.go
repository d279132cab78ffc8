package bus

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// HubConfig configures the master's NATS server.
type HubConfig struct {
	// Dir holds JetStream's store and the accounts.
	Dir string
	// Addr and LeafAddr are IP:PORT; so is WebsocketAddr, if it is set.
	Addr, LeafAddr, WebsocketAddr string
	Keys                          Keys
	Certificate                   func() (*tls.Certificate, error)
	Log                           *slog.Logger
}

// A Hub is the NATS server that every node and user connects to. It completes
// no outside connection before Open, so nobody meets a master that has not yet
// applied its revocations or subscribed its handlers.
type Hub struct {
	// Conn is the master's own connection, in the control account.
	Conn *nats.Conn

	keys    Keys
	control string
	server  *server.Server
	system  *nats.Conn
	open    func()
}

// StartHub starts a hub.
func StartHub(cfg HubConfig) (_ *Hub, err error) {
	opened := make(chan struct{})
	h := &Hub{keys: cfg.Keys, open: sync.OnceFunc(func() { close(opened) })}
	opts, err := hubOptions(cfg, &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			<-opened
			return cfg.Certificate()
		},
	})
	if err != nil {
		return nil, err
	}
	if err := h.trust(opts, filepath.Join(cfg.Dir, "accounts")); err != nil {
		return nil, fmt.Errorf("set up the bus accounts: %w", err)
	}
	if h.server, err = startServer(opts, cfg.Log); err != nil {
		return nil, err
	}
	if h.system, err = h.connect(cfg.Keys.System, cfg.Log); err == nil {
		h.Conn, err = h.connect(cfg.Keys.Control, cfg.Log)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Open lets users and nodes in.
func (h *Hub) Open() { h.open() }

// Close stops the hub.
func (h *Hub) Close() {
	h.Conn.Close()
	h.system.Close()
	h.server.Shutdown()
	h.open()
	h.server.WaitForShutdown()
}

func hubOptions(cfg HubConfig, config *tls.Config) (*server.Options, error) {
	opts := baseOptions("master")
	opts.JetStream, opts.StoreDir, opts.SyncAlways = true, cfg.Dir, true
	opts.TLSConfig, opts.TLSTimeout, opts.AuthTimeout = config, handshakeSeconds, handshakeSeconds
	leaf := &opts.LeafNode
	leaf.TLSConfig, leaf.TLSTimeout, leaf.AuthTimeout = config, handshakeSeconds, handshakeSeconds
	leaf.TLSHandshakeFirst, leaf.NoAdvertise, leaf.IsolateLeafnodeInterest = true, true, true

	err := errors.Join(splitAddr(cfg.Addr, &opts.Host, &opts.Port), splitAddr(cfg.LeafAddr, &leaf.Host, &leaf.Port))
	if cfg.WebsocketAddr != "" {
		opts.Websocket.TLSConfig = config
		opts.Websocket.HandshakeTimeout = handshakeSeconds * time.Second
		err = errors.Join(err, splitAddr(cfg.WebsocketAddr, &opts.Websocket.Host, &opts.Websocket.Port))
	}
	return opts, err
}

func splitAddr(addr string, host *string, port *int) (err error) {
	var number string
	if *host, number, err = net.SplitHostPort(addr); err == nil {
		*port, err = strconv.Atoi(number)
	}
	if *host == "" {
		*host = server.DEFAULT_HOST
	}
	return err
}

// trust makes the server accept the accounts that the cluster's operator key signs.
func (h *Hub) trust(opts *server.Options, dir string) error {
	operatorKey, err1 := publicKey(h.keys.Operator)
	system, err2 := publicKey(h.keys.System)
	control, err3 := publicKey(h.keys.Control)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	h.control = control
	operator := jwt.NewOperatorClaims(operatorKey)
	operator.SystemAccount = system
	resolver, err := server.NewDirAccResolver(dir, 0, 0, server.NoDelete)
	if err != nil {
		return err
	}
	opts.TrustedOperators, opts.SystemAccount, opts.AccountResolver = []*jwt.OperatorClaims{operator}, system, resolver
	for _, claims := range []*jwt.AccountClaims{jwt.NewAccountClaims(system), h.controlClaims()} {
		token, err := sign(claims, h.keys.Operator)
		if err == nil {
			err = resolver.SaveAcc(claims.Subject, token)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *Hub) connect(accountSeed string, log *slog.Logger) (*nats.Conn, error) {
	account, err := nkeys.FromSeed([]byte(accountSeed))
	if err != nil {
		return nil, err
	}
	credentials, err := ephemeralUser(account, "master")
	if err != nil {
		return nil, err
	}
	return connectInProcess(h.server, log, credentials)
}
