package proxy

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// headerQuestion marks a question of auth.forward that leaves the node. Another proxy of the fleet would replace the
// headers that say what it is about, and the answer would then be about the wrong request. So that one refuses it.
const headerQuestion = "Mcp-Question"

var errForeignQuestion = errors.New("it is another node's question for auth.forward, and that works only from an edge or from this node")

// A questioner carries the questions of auth.forward. One for a route that this proxy can reach goes there
// as it is, past that route's own rules.
type questioner struct {
	proxy   *Proxy
	outside func() *http.Transport
}

func (p *Proxy) newQuestioner() questioner {
	return questioner{p, sync.OnceValue(func() *http.Transport {
		return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: p.roots()}, DialContext: appDialer.DialContext,
			MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: appIdleTimeout, DisableCompression: true}
	})}
}

func (q questioner) RoundTrip(r *http.Request) (*http.Response, error) {
	dropHopHeaders(r.Header)
	route := q.routeTo(r.URL)
	if route == nil {
		r.Header.Set(headerQuestion, "1")
		return q.outside().RoundTrip(r)
	}
	if route.Maintenance != nil {
		return nil, errors.New("it is in maintenance")
	}
	x := &exchange{route: route}
	r = r.Clone(r.Context())
	if route.StripPath {
		setPath(r.URL, strippedPath(r.URL, route))
	}
	res, err := q.proxy.roundTrip(r, x)
	if err != nil {
		return nil, err
	}
	res.Body = leasedBody{res.Body, x.lease}
	return res, nil
}

// routeTo returns the route of a URL: one that the node serves, or a public one of a service that it runs.
// A wildcard does not count, since it may cover a server that is elsewhere.
func (q questioner) routeTo(u *url.URL) *Route {
	port, _ := strconv.Atoi(cmp.Or(u.Port(), "443"))
	if u.Scheme != "https" {
		return nil
	}
	wanted := subjects.Route{Hostname: spec.NormalHostname(u.Hostname()), Port: port, Mode: spec.ModeL7}
	segments := strings.Split(u.Path, "/")
	for _, forEdges := range []bool{false, true} {
		for n := len(segments); n > 0; n-- {
			wanted.Path = strings.Join(segments[:n], "/")
			route := q.proxy.lookup(Route{Route: wanted, ForEdges: forEdges}.key())
			if route != nil && route.Mode == spec.ModeL7 && route.RedirectTo == "" {
				return route
			}
		}
	}
	return nil
}

// A leasedBody ends the lease of its request, if that has one.
type leasedBody struct {
	io.ReadCloser
	lease *lease
}

func (b leasedBody) Close() error {
	defer b.lease.release()
	return b.ReadCloser.Close()
}
