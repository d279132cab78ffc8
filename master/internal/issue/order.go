package issue

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// replyWait is how long a node's request waits for an order, well within the silence that it allows.
	replyWait    = 4 * time.Second
	orderTimeout = 3 * time.Minute
	// renewalTries is how many attempts name the certificate that they replace. The CA may be refusing just that.
	renewalTries = 3
)

func orderKey(hostname string) string { return "order." + strings.Replace(hostname, "*", "_", 1) }

// A request is one node's, for one hostname.
type request struct {
	hostname, node string
	how            state.Serving
	csr            *x509.CertificateRequest
	// key is a fingerprint of the CSR's, and replaces is nil for a node's first certificate.
	key        string
	replaces   *x509.Certificate
	challenges []string
}

func (is *Issuer) readRequest(ctx context.Context, req subjects.CertRequest) (r request, err error) {
	r.hostname, r.node = req.Hostname, bus.Caller(ctx)
	if r.how, err = is.authorize(ctx, r.hostname); err != nil {
		return r, err
	}
	answersDNS := is.Rules.AnswersDNSFor(r.hostname)
	if r.how == state.Internally && !answersDNS {
		return r, subjects.Errorf(subjects.CodeDenied, "%s is not public, and in no zone of [acme.dns]", r.hostname)
	}
	if r.csr, err = bus.ParseCSR(req.CSR); err != nil {
		return r, err
	}
	if !slices.Equal(r.csr.DNSNames, []string{r.hostname}) || r.csr.Subject.CommonName != "" ||
		len(r.csr.IPAddresses)+len(r.csr.EmailAddresses)+len(r.csr.URIs) > 0 {
		return r, errors.New("the request must name that hostname and nothing else")
	}
	if is.ACME.Directory == "" {
		return r, subjects.Errorf(subjects.CodeRefused, "the master has no [acme] directory")
	}
	r.key = fmt.Sprintf("%x", sha256.Sum256(r.csr.RawSubjectPublicKeyInfo))
	r.challenges = challenges(r.hostname, r.how != state.Internally, answersDNS)
	if current, err := bus.ParseCertificate([]byte(req.Current)); err == nil && slices.Contains(current.DNSNames, r.hostname) {
		r.replaces = current
	}
	return r, nil
}

// Order returns the certificate for a node's request, and orders it unless that must wait.
// The orders for one hostname take turns, and share the wait after a failure.
func (is *Issuer) Order(ctx context.Context, req subjects.CertRequest) (rep subjects.CertReply, err error) {
	r, err := is.readRequest(ctx, req)
	if err != nil {
		return rep, err
	}
	if len(r.challenges) == 0 {
		problem := "a CA signs a wildcard only after a DNS challenge; set up [acme.dns], or supply one with: mcp cert add '" + r.hostname + "'"
		return subjects.CertReply{Problem: problem, Retry: time.Now().Add(24 * time.Hour)}, nil
	}
	if r.how == state.OnLAN && !is.State.IsPublic(r.hostname) { // the deploy may yet fail, and no edge would answer a challenge
		return subjects.CertReply{Retry: time.Now().Add(replyWait)}, nil
	}
	for wait := time.After(replyWait); ; {
		rep, running := is.begin(r)
		if running == nil {
			return rep, nil
		}
		select {
		case <-running:
		case <-wait:
			return rep, nil
		case <-ctx.Done():
			return rep, ctx.Err()
		}
	}
}

// begin returns an outcome, or else the order to wait for.
func (is *Issuer) begin(r request) (subjects.CertReply, <-chan struct{}) {
	is.mu.Lock()
	defer is.mu.Unlock()
	o, now := is.order(r.hostname), time.Now().UTC()
	switch recent := inLastWeek(o.Recent, now); {
	case o.Issued[r.node].Key == r.key:
		return subjects.CertReply{Chain: o.Issued[r.node].Chain}, nil
	case is.ordering[r.hostname] != nil:
		return subjects.CertReply{}, is.ordering[r.hostname]
	case now.Before(o.Retry):
		return subjects.CertReply{Problem: o.Problem, Retry: o.Retry}, nil
	case r.how == state.OnLAN && r.replaces == nil && len(recent) >= weeklyForLAN:
		problem := "a CA gives a name only a few certificates a week, and the last is kept for an edge"
		return subjects.CertReply{Problem: problem, Retry: recent[len(recent)-weeklyForLAN].Add(week)}, nil
	case o.Failures > 0 && !is.retries.Allow():
		return subjects.CertReply{Problem: o.Problem, Retry: now.Add(is.ACME.Retry)}, nil
	}
	done := make(chan struct{})
	is.ordering[r.hostname] = done
	is.tasks.Go(func() {
		if err := is.attempt(r); err != nil {
			bus.Sleep(is.ctx, is.ACME.Retry) // the store does not hold the wait, so this does
		}
		is.mu.Lock()
		defer is.mu.Unlock()
		delete(is.ordering, r.hostname)
		close(done)
	})
	return subjects.CertReply{}, done
}

// order returns a hostname's record. What happened with other settings does not count.
func (is *Issuer) order(hostname string) state.Order {
	text := fmt.Append(nil, is.ACME.Directory, " ", is.ACME.Email, " ", is.ACME.KeyID, " ", is.ACME.CAFile)
	if dns := is.Records.Config; is.Rules.AnswersDNSFor(hostname) {
		text = fmt.Appendln(text, dns.Provider, dns.Secret, dns.Server, dns.KeyName, dns.Algorithm)
	}
	settings := fmt.Sprintf("%.8x", sha256.Sum256(text))
	if o, _ := is.State.Orders.Get(orderKey(hostname)); o.Settings == settings {
		return o
	}
	return state.Order{Hostname: hostname, Settings: settings}
}

// attempt counts itself as failed before it starts, so that a master which keeps crashing still backs off.
// Its error is the store's.
func (is *Issuer) attempt(r request) error {
	is.slots <- struct{}{}
	defer func() { <-is.slots }()
	o := is.order(r.hostname)
	challenge, nextChallenge := turn(o, r.challenges)
	earlier := o.Problem
	o.Failures++
	wait := is.ACME.waitAfter(o.Failures)
	o.Tried, o.Retry, o.Problem = time.Now().UTC(), time.Now().UTC().Add(wait), "the master stopped during the order"
	if err := is.State.Orders.Put(orderKey(r.hostname), o); err != nil {
		return err
	}
	if o.Failures > renewalTries {
		r.replaces = nil
	}
	ctx, cancel := context.WithTimeout(is.ctx, orderTimeout+is.Records.Config.Wait)
	defer cancel()
	chain, err := is.obtain(ctx, r, challenge)
	problem, said := errors.AsType[acme.Problem](err)
	switch {
	case err == nil:
		o = afterSuccess(o, r, challenge, chain)
	case is.ctx.Err() != nil:
		return nil
	case said && problem.Type == acme.ProblemTypeRateLimited:
		o.Problem, o.Retry = reason(problem), time.Now().UTC().Add(max(wait, is.ACME.rest()))
	default:
		o.Problem, o.Retry, o.Challenge = err.Error(), time.Now().UTC().Add(wait), nextChallenge
		if said {
			o.Problem = reason(problem)
		}
		// The other challenge's reason may be the one that helps.
		if first, _, _ := strings.Cut(earlier, "; before that, "); o.Failures > 1 && first != o.Problem {
			o.Problem += "; before that, " + first
		}
	}
	return is.State.Orders.Put(orderKey(r.hostname), o)
}

func afterSuccess(o state.Order, r request, challenge, chain string) state.Order {
	next := state.Order{
		Hostname: o.Hostname, Settings: o.Settings, Tried: o.Tried, Challenge: challenge,
		Recent: inLastWeek(o.Recent, o.Tried), Issued: map[string]state.Issued{},
	}
	maps.Copy(next.Issued, o.Issued)
	next.Issued[r.node] = state.Issued{Key: r.key, Chain: chain}
	if r.replaces == nil {
		next.Recent = append(next.Recent, o.Tried)
	}
	return next
}

func reason(p acme.Problem) string {
	for _, sub := range p.Subproblems {
		p.Detail += "; " + sub.Detail
	}
	return fmt.Sprintf("the CA says: %.600s (%s)", p.Detail, strings.TrimPrefix(p.Type, acme.ProblemTypeNamespace))
}
