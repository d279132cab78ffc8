// Package proxy serves a node's routes. It stores nothing: its table is set from
// the assignment, and changing it disturbs no open connection. On a listener the
// ClientHello chooses between l4 and l7, and then each l7 request is routed by
// its own authority and path (site.go), and passes through its route's chain of rules; see chain.go.
// Calls between services leave by call.go and arrive by callee.go.
package proxy

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/datagram"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/agent/internal/limit"
	"github.com/metacircular/mcp/agent/internal/signin"
	"github.com/metacircular/mcp/subjects"
)

// Config configures a proxy.
type Config struct {
	// Bind is the IP of every listener; empty for all.
	Bind string
	// PortMap moves listeners. A value of 0 is any free port, and the key 0
	// stands for every port that is not listed.
	PortMap map[int]int
	// Listen opens a listener, or returns the one that a predecessor left under that name.
	Listen func(name, address string) (net.Listener, error)
	// ListenUDP is the same for datagrams.
	ListenUDP func(name, address string) (net.PacketConn, error)
	// EngineHasDNS says that the engine needs port 53 on addresses of the node, so no route may take it on all of them.
	EngineHasDNS bool
	// InternalCIDRs, and the fleet's own nodes, may use routes that are not public.
	InternalCIDRs []netip.Prefix
	// TrustedProxies are those whose X-Forwarded-For is believed.
	TrustedProxies []netip.Prefix
	// MaxConnections bounds those of clients, with their HTTP/2 requests.
	MaxConnections int
	// Admin serves an operator who has come to the node's address.
	Admin func(ctx context.Context, conn net.Conn, user string)
	// DialMaster connects to the master's dashboard.
	DialMaster func(ctx context.Context) (net.Conn, error)
	Certs      *certs.Store
	Network    *hop.Network
	Zone       Zone
	Emit       func(subjects.Event)
	Log        *slog.Logger
}

// A Proxy is one node's listeners and routes.
type Proxy struct {
	cfg     Config
	tls     *tls.Config
	front   *httpServer // for clients
	back    *httpServer // for edges
	rules   []rule
	limiter connLimiter
	crowded rate.Sometimes
	rates   *limit.Table
	gates   *signin.Node
	// strays counts the requests that are no service's, and sparingLog is for what any client can cause.
	strays     meter
	sparingLog *slog.Logger
	// waiting counts the requests and connections that wait for an instance or a node.
	waiting atomic.Int64
	// hops counts those from edges, and yielded is set once a successor takes what is new.
	hops    atomic.Int64
	yielded atomic.Bool
	node    net.Listener
	serving chan struct{}

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	// taking ends when the proxy stops listening.
	taking    context.Context
	endTaking context.CancelFunc
	trunks    datagram.Trunks

	mu        sync.RWMutex
	table     map[key][]*Route // by their site's key
	sites     map[key]*site
	owners    map[string][]*Route
	callees   int // routes that other nodes may call
	listeners map[portID]*listener
	inside    map[int]net.Listener
	forwards  map[string]map[Forward]*forwarder // by owner, and by a Forward with no To
	meters    map[string]*meter
	chosen    map[portID]int // free ports that were picked, to pick them again
}

// New returns a proxy with no routes.
func New(cfg Config) *Proxy {
	p := &Proxy{
		cfg:        cfg,
		serving:    make(chan struct{}),
		table:      map[key][]*Route{},
		sites:      map[key]*site{},
		rates:      limit.NewTable(limitedClients),
		sparingLog: limit.Log(cfg.Log),
		owners:     map[string][]*Route{},
		listeners:  map[portID]*listener{},
		meters:     map[string]*meter{},
		chosen:     map[portID]int{},
	}
	p.rules, p.gates = rules, signin.NewNode(p.newQuestioner(), p.roots)
	p.inside, p.forwards = map[int]net.Listener{}, map[string]map[Forward]*forwarder{}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.taking, p.endTaking = context.WithCancel(p.ctx)
	p.tls = &tls.Config{
		MinVersion:         tls.VersionTLS12,
		NextProtos:         []string{"h2", "http/1.1"},
		GetCertificate:     p.certificate,
		GetConfigForClient: cfg.Certs.ALPNChallenge,
	}
	p.crowded.Interval = time.Minute
	p.limiter.limit, p.limiter.clients = cfg.MaxConnections, map[netip.Prefix]*clientLoad{}
	cfg.Network.Handle(hop.Handlers{Edge: p.serveHop, Admin: cfg.Admin})
	p.front, p.back = p.startHTTP(p.serveClient, false), p.startHTTP(p.serveEdge, true)
	return p
}

// Serve begins to accept connections, once the routes on disk are set: edges' and admins' from the listener at the
// node's address, and clients'.
func (p *Proxy) Serve(node net.Listener) {
	p.node = node
	close(p.serving)
	p.accept(node, func(conn *clientConn) { p.cfg.Network.Accept(conn, func() { p.limiter.remove(conn) }) })
}

// NodeAddr returns the address of that listener.
func (p *Proxy) NodeAddr() net.Addr { return p.node.Addr() }

func (p *Proxy) isInternal(ip netip.Addr) bool {
	return isIn(p.cfg.InternalCIDRs, ip) || p.cfg.Network.IsPeer(ip)
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.AddrPort{}
	}
	ap := tcp.AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap().WithZone(""), ap.Port())
}
