// Package dashboard lets the master serve the dashboard at a public hostname. It has the route, the connections that
// edges open over the bus, and who is signed in. The pages are not its own: they ask the master as any client does,
// in the name of the session's user, and so have that user's role.
package dashboard

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/routes"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	routeRetry = 2 * time.Second
	// maxConnections bounds those of all edges together.
	maxConnections             = 256
	headerTimeout, idleTimeout = 10 * time.Second, 2 * time.Minute
)

// A Dashboard is that of one cluster.
type Dashboard struct {
	// Hostname is empty if there is none.
	Hostname string
	State    *state.State
	Routes   *routes.Routes
	Sessions *Sessions
	Log      *slog.Logger
	// Arrivals takes connections from Open to the server. It has no buffer.
	Arrivals chan net.Conn

	connections atomic.Int32
	problem     atomic.Pointer[string] // why there is no route
}

// Start serves pages, which is nil with no Hostname, and brings the route in line.
func (d *Dashboard) Start(ctx context.Context, pages http.Handler) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	server := &http.Server{
		Handler: pages, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    slog.NewLogLogger(d.Log.Handler(), slog.LevelDebug),
	}
	if pages != nil {
		tasks.Go(func() { _ = server.Serve(&listener{d.Arrivals, ctx.Done()}) }) // it ends only with ctx
	}
	tasks.Go(func() { d.setRoute(ctx) })
	return func() {
		cancel()
		server.Close()
		tasks.Wait()
	}
}

// setRoute tries until it has worked, since the fleet may not have an edge yet.
func (d *Dashboard) setRoute(ctx context.Context) {
	for {
		err := d.Routes.SetDashboard(ctx, d.Hostname)
		if err == nil {
			d.problem.Store(nil)
			return
		}
		d.problem.Store(new(fmt.Sprintf("the dashboard is not served at %s: %v", d.Hostname, err)))
		if !bus.Sleep(ctx, routeRetry) {
			return
		}
	}
}

// Notices says why there is no route, if there should be one.
func (d *Dashboard) Notices() []subjects.Notice {
	if problem := d.problem.Load(); problem != nil {
		return []subjects.Notice{{Kind: subjects.NoticeDashboard, Message: *problem}}
	}
	return nil
}

// Link makes one for the caller.
func (d *Dashboard) Link(ctx context.Context, _ subjects.Empty) (link subjects.SignInLink, err error) {
	if d.Hostname == "" {
		return link, subjects.Errorf(subjects.CodeNotFound,
			"the master serves no dashboard; set hostname under [dashboard] in mcp-master.toml, and restart it")
	}
	if problem := d.problem.Load(); problem != nil {
		return link, subjects.Errorf(subjects.CodeRefused, "%s", *problem)
	}
	link.Expires = time.Now().Add(linkLifetime).UTC()
	token, err := d.Sessions.newToken(bus.Caller(ctx), link.Expires)
	if err != nil {
		return subjects.SignInLink{}, err
	}
	link.URL = "https://" + d.Hostname + "/#token=" + token
	return link, nil
}

// Open accepts a connection from an edge.
func (d *Dashboard) Open(ctx context.Context, req subjects.StreamRequest) (none subjects.Empty, err error) {
	if node, _ := d.State.Nodes.Get(bus.Caller(ctx)); !node.Edge || d.Hostname == "" {
		return none, subjects.Errorf(subjects.CodeDenied, "the master serves no dashboard to this node")
	}
	if d.connections.Load() >= maxConnections {
		return none, subjects.Errorf(subjects.CodeRefused, "the dashboard has %d connections already", maxConnections)
	}
	return none, bus.AcceptFromNode(ctx, req.Stream, func(ctx context.Context, s *bus.Stream) (int, error) {
		d.connections.Add(1)
		defer d.connections.Add(-1)
		near, far := net.Pipe()
		select {
		case d.Arrivals <- near:
			s.Carry(far)
		case <-ctx.Done():
		}
		return 0, nil
	})
}

// A listener hands the edges' connections to the HTTP server.
type listener struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { return nil }
func (l *listener) Addr() net.Addr { return &net.UnixAddr{Name: "bus"} }
