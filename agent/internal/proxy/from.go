package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/metacircular/mcp/subjects"
)

const refusalEventGap = 10 * time.Minute

// checkCallers is the rule from.
func checkCallers(p *Proxy, route *Route, next handler) handler {
	if len(route.From) == 0 {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request, client netip.Addr) {
		conn := clientOf(r.Context().Value(connKey{}).(net.Conn))
		if err := p.checkFrom(route, conn.caller); err != nil {
			p.refuse(w, r, client, http.StatusForbidden, err)
			return
		}
		next(w, r, client)
	}
}

// checkFrom refuses a service that a route does not list. A client that is no service has the name "".
func (p *Proxy) checkFrom(route *Route, caller string) error {
	if route.TakesCallsFrom(caller) {
		return nil
	}
	err := fmt.Errorf("%s is not in the from of %s:%d", cmp.Or(caller, "a client that is no service"), route.Hostname, route.Port)
	route.meter.refuse(subjects.Refusals{From: 1})
	route.meter.refusals.Do(func() {
		p.cfg.Emit(subjects.Event{
			Kind: subjects.EventCallRefused, Severity: subjects.SeverityWarning, Service: route.Service, Message: err.Error(),
			Data: map[string]string{"from": caller, "port": strconv.Itoa(route.Port)},
		})
	})
	return err
}

var errTurnedAway = errors.New("allow, rate_limit or maintenance has turned it away")

// checkConn applies all of a route's rules to a connection, or to a udp session.
func (p *Proxy) checkConn(route *Route, conn *clientConn) error {
	if err := p.checkFrom(route, conn.caller); err != nil {
		return err
	}
	if !route.acceptsConn(conn.client.Addr()) {
		return errTurnedAway
	}
	return nil
}
