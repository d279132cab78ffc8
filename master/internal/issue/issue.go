// Package issue gets nodes their certificates: from the cluster's CA, from an
// ACME server, or from the operator. A node gets one only for a name that is
// assigned to it, and sends only a request, so its keys stay where they were made.
package issue

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/ca"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/records"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// An Issuer serves one cluster. It must not be copied after Start.
type Issuer struct {
	State  *state.State
	Fleet  *fleet.Fleet
	CA     *ca.CA
	Opener *bus.Opener
	ACME   ACME
	// Rules say for which names Records answers DNS challenges.
	Rules   subjects.Fleet
	Records *records.Keeper
	// Own returns the master's own certificate.
	Own func() (*tls.Certificate, error)

	ctx    context.Context
	tasks  sync.WaitGroup
	roots  *x509.CertPool
	client acme.Client

	registering sync.Mutex
	retries     *rate.Limiter
	slots       chan struct{}
	mu          sync.Mutex
	ordering    map[string]chan struct{} // closed when a hostname's order ends
}

const ordersAtOnce = 4

// Start readies the issuer, whose orders go on until stop.
func (is *Issuer) Start() (stop func(), err error) {
	if is.roots, err = bus.Roots(is.ACME.CAFile); err != nil {
		return nil, fmt.Errorf("[acme] ca_cert: %w", err)
	}
	is.client.Directory, is.client.UserAgent = is.ACME.Directory, "mcp"
	is.client.HTTPClient = &http.Client{Timeout: 30 * time.Second,
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			IdleConnTimeout: time.Minute,
			TLSClientConfig: &tls.Config{RootCAs: is.roots},
		}}
	is.retries = is.ACME.newRetryBudget()
	is.slots, is.ordering = make(chan struct{}, ordersAtOnce), map[string]chan struct{}{}
	ctx, cancel := context.WithCancel(context.Background())
	is.ctx = ctx
	is.tasks.Go(func() {
		for ok := true; ok; ok = bus.Sleep(ctx, 24*time.Hour) {
			is.review()
		}
	})
	return func() {
		cancel()
		is.tasks.Wait()
	}, nil
}

// Sign signs for a hostname that is assigned to the calling node.
func (is *Issuer) Sign(ctx context.Context, req subjects.CertRequest) (rep subjects.CertReply, err error) {
	_, err = is.authorize(ctx, req.Hostname)
	if err == nil {
		rep.Chain, err = is.CA.SignRoute(req.Hostname, req.CSR)
	}
	return rep, err
}

// Renew signs the key that the calling node joined with, even if its certificate has expired.
func (is *Issuer) Renew(ctx context.Context, req subjects.CertRequest) (subjects.CertReply, error) {
	node, _ := is.State.Nodes.Get(bus.Caller(ctx))
	chain, key, err := is.CA.SignIdentity(bus.Identity{Kind: bus.KindNode, Name: bus.Caller(ctx)}, req.CSR, node.Standing().URI())
	if err == nil && key != node.Key {
		return subjects.CertReply{}, subjects.Errorf(subjects.CodeDenied, "that is not the key of node %s", bus.Caller(ctx))
	}
	return subjects.CertReply{Chain: chain}, err
}

// authorize returns how the calling node serves a hostname, or an error if it does not.
func (is *Issuer) authorize(ctx context.Context, hostname string) (how state.Serving, _ error) {
	if node, ok := is.State.Nodes.Get(bus.Caller(ctx)); ok {
		how = is.State.Serves(node, hostname)
	}
	if how == state.NotServed {
		return how, subjects.Errorf(subjects.CodeDenied, "%.300q is not assigned to node %s", hostname, bus.Caller(ctx))
	}
	return how, nil
}

// List lists every certificate.
func (is *Issuer) List(ctx context.Context, req subjects.PageRequest) (subjects.Page[subjects.Certificate], error) {
	is.Fleet.AwaitReports(ctx)
	nodes := slices.DeleteFunc(is.State.Nodes.All(), func(n state.Node) bool { return n.Registration == nil })
	lists := make([][]subjects.Certificate, len(nodes))
	var asking sync.WaitGroup
	for i, n := range nodes {
		asking.Go(func() {
			var err error
			if lists[i], err = fleet.List(ctx, is.Fleet, subjects.NodeCerts, n.Name); err != nil {
				lists[i] = []subjects.Certificate{{Name: n.Name, Kind: bus.KindNode, Source: subjects.SourceCluster, Problem: err.Error()}}
			}
			for j := range lists[i] {
				lists[i][j].Node = n.Name
			}
		})
	}
	asking.Wait()
	rows := slices.Concat(append(lists, is.Unrenewed())...)
	own, err := is.Own()
	if err == nil {
		rows = append(rows, subjects.Certificate{
			Name:   subjects.Master,
			Kind:   bus.KindMaster,
			Source: subjects.SourceCluster,
		}.With(own.Leaf, true))
	}
	return bus.PageOf(rows, func(c subjects.Certificate) string { return c.Node + " " + c.Kind + " " + c.Name }, req), err
}

// Unrenewed lists the certificates that only an operator can replace.
func (is *Issuer) Unrenewed() []subjects.Certificate {
	var rows []subjects.Certificate
	add := func(name, kind, source, remedy string, cert *x509.Certificate) {
		row := subjects.Certificate{Name: name, Kind: kind, Source: source}.With(cert, false)
		if time.Now().After(subjects.RenewalTime(cert)) {
			row.Problem = fmt.Sprintf("it ends on %s, and mcp cannot renew it; %s", cert.NotAfter.Format(time.DateOnly), remedy)
		}
		rows = append(rows, row)
	}
	add(bus.ClusterID(is.CA.Root), "root", subjects.SourceCluster, "make a new cluster", is.CA.Root)
	for _, u := range is.State.Users.All() {
		if cert, err := bus.ParseCertificate([]byte(u.Certificate)); err == nil {
			add(u.Name, bus.KindUser, subjects.SourceCluster, "remove the user and add it again", cert)
		}
	}
	for _, s := range is.State.Supplied.All() {
		if cert, err := bus.ParseCertificate([]byte(s.Chain)); err == nil {
			add(s.Hostname, "public", subjects.SourceSupplied, "supply a new one with mcp cert add", cert)
		}
	}
	return rows
}

// review warns of what only an operator can renew, and forgets the orders of names that have long been gone.
func (is *Issuer) review() {
	for _, row := range is.Unrenewed() {
		if row.Problem != "" {
			is.State.Emit(subjects.Event{Kind: subjects.EventCertExpiring, Severity: subjects.SeverityWarning,
				Message: "the certificate of " + row.Name + ": " + row.Problem, Data: map[string]string{"name": row.Name}})
		}
	}
	for _, o := range is.State.Orders.All() {
		if time.Since(o.Tried) > week {
			_ = is.State.Orders.Delete(orderKey(o.Hostname)) // tomorrow will do
		}
	}
}
