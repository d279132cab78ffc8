package bus

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// HubConfig configures the master's NATS server.
type HubConfig struct {
	// Dir holds JetStream's store.
	Dir string
	// Addr and LeafAddr are IP:PORT; so is WebsocketAddr, if it is set. With no Addr it listens nowhere.
	Addr, LeafAddr, WebsocketAddr string
	Keys                          Keys
	Certificate                   func() (*tls.Certificate, error)
	CA                            *x509.Certificate
	// Member numbers one of three hubs, which takes its Peers at RouteAddr. It is 0 for a lone one.
	Member    int
	RouteAddr string
	Peers     []string
	// Logins lets connections with no credentials in, to ask for some.
	Logins bool
	// OnNode is shown the certificate of a node that is about to link. Nothing proves yet that the node has its key.
	OnNode func(*x509.Certificate)
	Log    *slog.Logger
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
	open    func()
	opened  chan struct{}
	// lastBusy is when it last turned a node away for want of time.
	lastBusy atomic.Pointer[time.Time]

	accounts server.MemAccResolver
	mu       sync.Mutex // locked through a change to the accounts
	admitted map[string]bool
	// revoked has accounts, and removed has users' keys. Neither ever comes back.
	revoked, removed map[string]bool
}

// HubName returns the NATS name of a member. No node's name has a '_'.
func HubName(member int) string { return "master_" + strconv.Itoa(max(member, 1)) }

// StartHub starts a hub.
func StartHub(cfg HubConfig) (_ *Hub, err error) {
	opened := make(chan struct{})
	h := &Hub{
		keys:     cfg.Keys,
		opened:   opened,
		admitted: map[string]bool{},
		revoked:  map[string]bool{},
		removed:  map[string]bool{},
		open:     sync.OnceFunc(func() { close(opened) }),
	}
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
	if opts.LeafNode.TLSConfig != nil {
		opts.LeafNode.TLSConfig.GetConfigForClient = h.takeNode
	}
	err = h.trust(opts)
	if err == nil && cfg.Logins {
		err = h.admitAnonymous(opts)
	}
	if err != nil {
		return nil, fmt.Errorf("set up the bus accounts: %w", err)
	}
	if h.server, err = startServer(opts, newServerLog(cfg.Log)); err != nil {
		return nil, err
	}
	credentials, err := cfg.Keys.asMaster()
	if err == nil {
		h.Conn, err = connectInProcess(h.server, cfg.Log, credentials)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Open lets users and nodes in.
func (h *Hub) Open() { h.open() }

// Opened reports whether Open has been called.
func (h *Hub) Opened() bool {
	select {
	case <-h.opened:
		return true
	default:
		return false
	}
}

// Leads reports whether this hub has the leader of a stream.
func (h *Hub) Leads(stream string) bool { return h.server.JetStreamIsStreamLeader(h.control, stream) }

// InQuorum reports whether one of three hubs is in step with a leader.
func (h *Hub) InQuorum() bool { return h.server.JetStreamIsCurrent() }

// Stores reports whether JetStream is on. NATS turns it off when the disk is full.
func (h *Hub) Stores() bool { return h.server.JetStreamEnabled() }

// Close stops the hub.
func (h *Hub) Close() {
	h.Conn.Close()
	h.server.Shutdown()
	h.open()
	h.server.WaitForShutdown()
}

func hubOptions(cfg HubConfig, config *tls.Config) (*server.Options, error) {
	opts := baseOptions(HubName(cfg.Member))
	opts.JetStream, opts.StoreDir, opts.SyncAlways = true, cfg.Dir, true
	opts.NoSublistCache = true // most subjects are replies, which are used once
	// Else NATS takes the disk's free space at its start for a limit, and refuses to start under the events' own.
	opts.JetStreamMaxStore = 1 << 50
	if cfg.Addr == "" {
		opts.DontListen = true
		return opts, nil
	}
	opts.TLSConfig, opts.TLSTimeout, opts.AuthTimeout = config, handshakeSeconds, handshakeSeconds
	config = config.Clone()
	config.ClientAuth, config.VerifyConnection = tls.RequestClientCert, func(cs tls.ConnectionState) error {
		if len(cs.PeerCertificates) > 0 && cs.PeerCertificates[0].CheckSignatureFrom(cfg.CA) == nil {
			cfg.OnNode(cs.PeerCertificates[0])
		}
		return nil
	}
	leaf := &opts.LeafNode
	leaf.TLSConfig, leaf.TLSTimeout, leaf.AuthTimeout = config.Clone(), handshakeSeconds, handshakeSeconds
	// NoAdvertise must stay off: the first release's agents take a greeting with no URL in it for that of the wrong port.
	leaf.TLSHandshakeFirst, leaf.IsolateLeafnodeInterest = true, true

	err := errors.Join(splitAddr(cfg.Addr, &opts.Host, &opts.Port), splitAddr(cfg.LeafAddr, &leaf.Host, &leaf.Port))
	if cfg.WebsocketAddr != "" {
		opts.Websocket.TLSConfig = config
		opts.Websocket.HandshakeTimeout = handshakeSeconds * time.Second
		err = errors.Join(err, splitAddr(cfg.WebsocketAddr, &opts.Websocket.Host, &opts.Websocket.Port))
	}
	if cfg.Member != 0 {
		err = errors.Join(err, clusterOptions(cfg, opts))
	}
	return opts, err
}

// clusterOptions joins hubs by mutual TLS, in which each shows a master's certificate.
func clusterOptions(cfg HubConfig, opts *server.Options) error {
	opts.Tags = jwt.TagList{opts.ServerName} // so that a stream can be placed here
	c := &opts.Cluster
	c.Name, c.PingInterval, c.MaxPingsOut, c.NoAdvertise = "mcp", time.Second, 3, true
	c.TLSConfig, c.TLSTimeout, c.AuthTimeout, c.Compression.Mode = MasterTLS(cfg.CA), handshakeSeconds, handshakeSeconds,
		server.CompressionOff
	c.TLSConfig.ClientAuth, c.TLSConfig.SessionTicketsDisabled = tls.RequireAnyClientCert, true
	c.TLSConfig.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cfg.Certificate() }
	c.TLSConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cfg.Certificate() }
	for _, peer := range cfg.Peers {
		opts.Routes = append(opts.Routes, &url.URL{Scheme: "nats-route", Host: peer})
	}
	return splitAddr(cfg.RouteAddr, &c.Host, &c.Port)
}

func splitAddr(addr string, host *string, port *int) (err error) {
	var number string
	*host, number, err = net.SplitHostPort(addr)
	if err == nil {
		*port, err = strconv.Atoi(number)
	}
	if *host == "" {
		*host = server.DEFAULT_HOST
	}
	return err
}

// trust makes the server accept the accounts that the cluster's operator key signs.
func (h *Hub) trust(opts *server.Options) error {
	operatorKey, err1 := publicKey(h.keys.Operator)
	system, err2 := publicKey(h.keys.System)
	control, err3 := publicKey(h.keys.Control)
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	h.control = control
	operator := jwt.NewOperatorClaims(operatorKey)
	operator.SystemAccount = system
	opts.TrustedOperators, opts.SystemAccount, opts.AccountResolver = []*jwt.OperatorClaims{operator}, system, &h.accounts
	for _, claims := range []*jwt.AccountClaims{jwt.NewAccountClaims(system), h.controlClaims()} {
		token, err := sign(claims, h.keys.Operator)
		if err == nil {
			err = h.accounts.Store(claims.Subject, token)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
