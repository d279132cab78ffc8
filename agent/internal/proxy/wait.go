package proxy

import (
	"context"
	"time"
)

const (
	// waitLimit and maxWaiting bound the wait for an instance that is on its way.
	waitLimit  = time.Minute
	maxWaiting = 4096
	// redialDelay spaces attempts on an instance that died before the agent noticed.
	redialDelay = 50 * time.Millisecond
	maxRedials  = 60
)

// toInstance calls try with a lease on the instance behind a route. Unless noWait
// is set, it waits for one that is on its way. If try fails with again set,
// nothing reached the app. The lease of a try that succeeds is the caller's.
func (p *Proxy) toInstance(ctx context.Context, k key, noWait bool, try func(*Route, *lease) (again bool, err error)) error {
	var deadline <-chan time.Time
	for redials := 0; ; {
		route := p.lookup(k)
		if route == nil {
			return errNoRoute
		}
		var redial <-chan time.Time
		if l := route.Instance.lease(); l != nil {
			again, err := try(route, l)
			if err != nil {
				l.release()
			}
			if !again {
				return err
			}
			redials++
			if noWait || redials > maxRedials {
				return &failure{statusOf(err), true, err}
			}
			redial = time.After(redialDelay)
		} else if noWait || route.Instance == nil && !route.AwaitInstance {
			return errNoInstance
		}
		if deadline == nil {
			deadline = time.After(waitLimit)
			defer p.waiting.Add(-1)
			if p.waiting.Add(1) > maxWaiting {
				return errCrowded
			}
		}
		select {
		case <-route.replaced:
		case <-redial:
		case <-deadline:
			return errWaitedTooLong
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
