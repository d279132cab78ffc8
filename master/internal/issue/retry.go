package issue

import (
	"context"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Retry ends a hostname's wait, and has its nodes ask again.
func (is *Issuer) Retry(ctx context.Context, req subjects.HostnameRequest) (subjects.Result, error) {
	hostname := spec.NormalHostname(req.Hostname)
	if o := is.order(hostname); o.Problem == "" {
		return subjects.Result{}, subjects.Errorf(subjects.CodeNotFound, "no order for %.300q has failed; see mcp cert list", hostname)
	}
	if err := is.endWait(hostname, bus.Caller(ctx)); err != nil {
		return subjects.Result{}, err
	}
	return bus.Done(ctx, subjects.Step{Name: "retry", Status: subjects.StepOK, Detail: "it is ordered now; see mcp cert list"}), nil
}

// RetryDNS does the same for every name that may have failed for the credential of [acme.dns].
func (is *Issuer) RetryDNS() {
	for _, o := range is.State.Orders.All() {
		if o.Problem != "" && is.Rules.AnswersDNSFor(o.Hostname) {
			_ = is.endWait(o.Hostname, "") // else the wait ends by itself
		}
	}
}

func (is *Issuer) endWait(hostname, actor string) error {
	err := is.State.Orders.Update(orderKey(hostname), func(o *state.Order) error {
		o.Retry, o.Failures, o.Challenge, o.ALPN = time.Time{}, 0, "", false
		return nil
	})
	if err != nil {
		return err
	}
	is.State.Emit(subjects.Event{
		Kind: subjects.EventCertRetried, Actor: actor, Message: hostname + " is ordered again", Data: map[string]string{"name": hostname},
	})
	for _, n := range is.State.Nodes.All() {
		if is.State.Serves(n, hostname) != state.NotServed {
			is.Fleet.Resync(n.Name)
		}
	}
	return nil
}
