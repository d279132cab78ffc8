package issue

import (
	"context"
	"errors"
	"time"

	"github.com/mholt/acmez/v3/acme"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// A node asks for advice again when the CA says, within these bounds.
const soonestAdvice, usualAdvice, latestAdvice = time.Minute, 6 * time.Hour, 24 * time.Hour

// Advice asks the CA when it wants a node's certificate renewed (RFC 9773).
func (is *Issuer) Advice(ctx context.Context, req subjects.CertRequest) (none subjects.Advice, _ error) {
	if _, err := is.authorize(ctx, req.Hostname); err != nil {
		return none, err
	}
	cert, err := bus.ParseCertificate([]byte(req.Current))
	if err != nil || is.ACME.Directory == "" {
		return none, subjects.Errorf(subjects.CodeInvalid, "there is no ACME certificate to ask about")
	}
	now := time.Now().UTC()
	info, err := is.client.GetRenewalInfo(ctx, cert)
	if errors.Is(err, acme.ErrUnsupported) {
		return subjects.Advice{AskAgain: now.Add(latestAdvice)}, nil
	}
	if err != nil { // the last advice stands
		return subjects.Advice{AskAgain: now.Add(is.ACME.rest())}, nil //nolint:nilerr // an error would have the node ask again soon
	}
	advice := subjects.Advice{Renew: info.SelectedTime, AskAgain: now.Add(usualAdvice)}
	if info.RetryAfter != nil {
		advice.AskAgain = now.Add(min(max(info.RetryAfter.Sub(now), soonestAdvice), latestAdvice))
	}
	// A CA that wanted every certificate replaced at once would otherwise get orders without end.
	if soonest := is.order(req.Hostname).Tried.Add(is.ACME.rest()); advice.Renew.Before(soonest) {
		advice.Renew = soonest
	}
	return advice, nil
}
