package health

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	proxyproto "github.com/pires/go-proxyproto"

	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/tcp"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects/spec"
)

// defaultProbe wants any reply on each route. A udp one cannot be asked, since no datagram means the same to every app.
func defaultProbe(c *plan.Component, inst runtime.Instance) func(context.Context) error {
	routes := c.TCPRoutes()
	return func(ctx context.Context) error {
		if len(routes) == 0 && !bus.Sleep(ctx, min(time.Until(inst.Started.Add(minimumRun)), minimumRun)) {
			return ctx.Err()
		}
		for _, r := range routes {
			if err := routeProbe(c, inst, r, "")(ctx); err != nil {
				return err
			}
		}
		return nil
	}
}

func routeProbe(c *plan.Component, inst runtime.Instance, r spec.Route, path string) func(context.Context) error {
	socket := c.SocketOf(r)
	if path == "" && r.Mode != spec.ModeL7 {
		return tcpProbe(inst.Address(socket), r)
	}
	hostname := r.HostnameIn(c.Workload.Definition.Name, c.Workload.Zone)
	return httpProbe(inst.Address(socket), r, spec.SampleHostname(hostname), path)
}

// httpProbe wants a status under 400 from a path, or with no path any reply at all.
func httpProbe(address string, r spec.Route, host, path string) func(context.Context) error {
	scheme := "http://"
	if r.Mode == spec.ModeL4 || r.Protocol == spec.ProtocolHTTPS {
		scheme = "https://"
	}
	transport := proxy.AppTransport(r.Protocol, host)
	transport.DisableKeepAlives = true
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dialApp(ctx, address, r) }
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+address+path, nil)
		if err != nil {
			return err
		}
		req.Host = host
		req.Header.Set("User-Agent", "mcp-health")
		res, err := transport.RoundTrip(req)
		if err != nil {
			return fmt.Errorf("no HTTP reply: %w", err)
		}
		res.Body.Close()
		if path != "" && res.StatusCode >= http.StatusBadRequest {
			return fmt.Errorf("GET %s gave %s", path, res.Status)
		}
		return nil
	}
}

// tcpProbe wants a connection that stays open. A forwarder accepts one even when the app does not listen.
func tcpProbe(address string, r spec.Route) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := dialApp(ctx, address, r)
		if err != nil {
			return err
		}
		defer conn.Close()
		return tcp.StaysOpen(conn, tcp.ForwarderGrace)
	}
}

// dialApp starts with the PROXY header if the route's app expects one.
func dialApp(ctx context.Context, address string, r spec.Route) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil || !r.ProxyProtocol {
		return conn, err
	}
	header := proxyproto.HeaderProxyFromAddrs(2, conn.LocalAddr(), conn.RemoteAddr())
	if _, err := header.WriteTo(conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func commandProbe(rt runtime.Runtime, id string, args []string) func(context.Context) error {
	return func(ctx context.Context) error {
		code, err := rt.Exec(ctx, id, runtime.Command{Args: args})
		if err == nil && code != 0 {
			err = fmt.Errorf("the check %q exited with code %d", args[0], code)
		}
		return err
	}
}
