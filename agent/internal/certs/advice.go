package certs

import (
	"context"
	"encoding/pem"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// hasFromACME reports whether the slot has a valid certificate of the ACME server that it should come from.
func (n need) hasFromACME(state *slotState) bool {
	return n.source == subjects.SourceACME && state.valid() && state.origin == n.origin
}

// current returns the certificate that an order would replace, in PEM, or "" if there is none.
func (n need) current() string {
	state := n.load()
	if !n.hasFromACME(state) {
		return ""
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: state.cert.Leaf.Raw}))
}

func (n need) wantsAdvice() bool {
	state := n.load()
	return n.hasFromACME(state) && time.Now().After(state.advice.AskAgain)
}

// getAdvice asks when the ACME server wants a certificate renewed, which is sooner if it is about to revoke it.
// Without an answer, the last one stands. The caller has locked n.getting.
func (s *Store) getAdvice(ctx context.Context, n need) {
	advice, err := bus.Request(ctx, s.cfg.Conn, subjects.CertAdvice, s.cfg.Node, subjects.CertRequest{Hostname: n.name, Current: n.current()})
	state := *n.load()
	switch {
	case err != nil:
		state.advice.AskAgain = time.Now().Add(longestRetry)
	case advice.Renew.IsZero():
		state.advice.AskAgain = advice.AskAgain
	default:
		state.advice = advice
	}
	n.state.Store(&state)
}
