package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"

	"github.com/nats-io/nuid"

	"github.com/metacircular/mcp/agent/internal/hop"
)

// A failure is why something could not be served, with the status that a client gets for it.
type failure struct {
	status int
	// undelivered says that nothing reached the app.
	undelivered bool
	error
}

var (
	errNoRoute    = &failure{http.StatusServiceUnavailable, true, errors.New("no such route on this node")}
	errNoInstance = &failure{http.StatusServiceUnavailable, true, errors.New("no instance is ready")}
	errCrowded    = &failure{http.StatusServiceUnavailable, true,
		fmt.Errorf("no instance is ready, and %d others are waiting", maxWaiting)}
	errWaitedTooLong = &failure{http.StatusGatewayTimeout, false, fmt.Errorf("no instance was ready after %v", waitLimit)}
)

func isUndelivered(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.undelivered || errors.Is(err, hop.ErrUnsent)
}

func statusOf(err error) int {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.status
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return http.StatusGatewayTimeout
	}
	return http.StatusBadGateway
}

func (p *Proxy) forwardFailed(r *http.Request, x *exchange, err error) {
	w := x.w
	if errors.Is(r.Context().Err(), context.Canceled) {
		p.cfg.Log.Debug("the client left", "host", r.Host, "err", err)
		panic(http.ErrAbortHandler) // else a client that only half-closed would read an empty 200
	}
	if x.http1 && x.body.unfinished() {
		w.Header().Set("Connection", "close")
	}
	switch {
	case !x.client.IsValid():
		tellEdge(w, err)
	case x.body.wasTooLong():
		x.count(refused)
		p.refuseBody(w, r, x.route, x.client)
	default:
		x.count(failed)
		p.fail(w, r, statusOf(err), err)
	}
}

// tellEdge leaves the page and the log to the edge, which may yet try another node.
func tellEdge(w http.ResponseWriter, err error) {
	w.Header().Set(headerFailure, "sent")
	if isUndelivered(err) {
		w.Header().Set(headerFailure, undelivered)
	}
	http.Error(w, err.Error(), statusOf(err))
}

// fail gives the client a plain page and an id, and logs the cause under that id.
func (p *Proxy) fail(w http.ResponseWriter, r *http.Request, status int, cause error) {
	p.sparingLog.Warn("could not serve a request", "request_id", writeError(w, status), "status", status, "host", r.Host, "err", cause)
}

// refuse is fail for a request that is itself the cause.
func (p *Proxy) refuse(w http.ResponseWriter, r *http.Request, client netip.Addr, status int, cause error) {
	p.sparingLog.Info("refused a request", "request_id", writeError(w, status), "status", status,
		"host", fmt.Sprintf("%.300s", r.Host), "client", client, "err", cause)
}

func writeError(w http.ResponseWriter, status int) (id string) {
	id = nuid.Next()
	w.Header().Set("X-Request-Id", id)
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, fmt.Sprintf("%d %s\nrequest id: %s", status, http.StatusText(status), id), status)
	return id
}
