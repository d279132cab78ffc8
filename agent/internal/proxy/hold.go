package proxy

import (
	"context"
	"time"
)

const (
	// holdLimit and maxHeld bound the wait for an instance that is on its way.
	holdLimit = time.Minute
	maxHeld   = 4096
	// redialDelay spaces attempts on an instance that died before the agent noticed.
	redialDelay = 50 * time.Millisecond
	maxRedials  = 40
)

// toInstance calls try with a lease on the instance behind a route. Unless it is
// in a hurry, it waits while the route is on hold. If try fails with again set,
// nothing reached the app. The lease of a try that succeeds is the caller's.
func (p *Proxy) toInstance(ctx context.Context, k key, hurry bool, try func(*entry, *lease) (again bool, err error)) error {
	var deadline <-chan time.Time
	for redials := 0; ; {
		e := p.lookup(k)
		if e == nil {
			return errNoRoute
		}
		var redial <-chan time.Time
		if l := e.Instance.lease(); l != nil {
			again, err := try(e, l)
			if err != nil {
				l.release()
			}
			if !again {
				return err
			}
			if redials++; hurry || redials > maxRedials {
				return &failure{statusOf(err), true, err}
			}
			redial = time.After(redialDelay)
		} else if hurry || e.Instance == nil && !e.Hold {
			return errNoInstance
		}
		if deadline == nil {
			deadline = time.After(holdLimit)
			defer p.held.Add(-1)
			if p.held.Add(1) > maxHeld {
				return errCrowded
			}
		}
		select {
		case <-e.replaced:
		case <-redial:
		case <-deadline:
			return errHeldTooLong
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
