package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

const (
	reviewInterval                = time.Second
	gettingAtOnce                 = 8
	longestRetry, unansweredRetry = time.Minute, 10 * time.Second
	reportInterval                = 24 * time.Hour
	// patience is how long Ensure waits for an ACME order, or for a master that is restarting.
	patience, masterRetry = 10 * time.Second, 200 * time.Millisecond
)

var errPending = errors.New("it is being ordered")

// Ensure gets the cluster's certificate for each name that has no valid one. It gives a better
// one a moment too, whose failure only Describe tells.
func (s *Store) Ensure(ctx context.Context, names []string) error {
	for _, name := range names {
		for _, n := range slices.Backward(s.needs(name)) {
			if state := n.load(); state.valid() && state.origin == n.origin {
				continue
			}
			for deadline := time.Now().Add(patience); ; {
				n.getting.Lock()
				err := s.get(ctx, n)
				n.getting.Unlock()
				if subjects.CodeOf(err) == subjects.CodeUnreachable && time.Now().Before(deadline) && bus.Sleep(ctx, masterRetry) {
					continue
				} else if err != nil && n.source == subjects.SourceCluster {
					return fmt.Errorf("get a certificate for %s: %v", name, err)
				} else if !errors.Is(err, errPending) || time.Now().After(deadline) {
					break
				}
			}
		}
	}
	return nil
}

// Try asks once for the cluster's certificate of each name that has none. After a failure, Run goes on asking.
func (s *Store) Try(ctx context.Context, names []string) {
	for _, name := range names {
		for _, n := range s.needs(name) {
			if n.source == subjects.SourceCluster && !n.load().valid() {
				n.getting.Lock()
				_ = s.get(ctx, n) // it reports a failure itself
				n.getting.Unlock()
			}
		}
	}
}

// Check has Run try again now whatever has failed. The master keeps the waits that a CA needs.
func (s *Store) Check() {
	select {
	case s.kick <- struct{}{}:
	default:
	}
}

// Run gets the certificates that are due, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var getting sync.WaitGroup
	defer getting.Wait()
	// Orders are slow, and must not keep the rest waiting.
	room := map[bool]chan struct{}{false: make(chan struct{}, gettingAtOnce), true: make(chan struct{}, gettingAtOnce)}
	for ctx.Err() == nil {
		kicked := false
		select {
		case <-ctx.Done():
		case <-time.After(reviewInterval):
		case <-s.kick:
			kicked = true
		}
		for _, n := range s.review() {
			state := n.load()
			isWaiting := time.Now().Before(state.next) && (!kicked || state.problem == "")
			gets, asks := n.due() && !isWaiting, n.wantsAdvice()
			if !gets && !asks || !n.getting.TryLock() {
				continue
			}
			getting.Go(func() {
				defer n.getting.Unlock()
				room[n.source == subjects.SourceACME] <- struct{}{}
				defer func() { <-room[n.source == subjects.SourceACME] }()
				if gets {
					_ = s.get(ctx, n) // it reports a failure itself
				} else {
					s.getAdvice(ctx, n)
				}
			})
		}
	}
}

// review returns all that is needed, and deletes a supplied key that is not.
func (s *Store) review() []need {
	all := []need{{slot: s.identity}}
	for name, w := range s.all() {
		needs := s.needs(name)
		all = append(all, needs...)
		if len(needs) > 0 && needs[0].slot != w.supplied && w.supplied.load().cert != nil && s.cfg.Fleet().Version != "" {
			if err := w.supplied.discard(false); err != nil {
				s.cfg.Log.Warn("could not delete a certificate", "err", err)
			}
		}
	}
	return all
}

// get replaces a certificate that is due. The caller has locked n.getting.
func (s *Store) get(ctx context.Context, n need) error {
	if !n.due() {
		return nil
	}
	text, retry, err := s.fetch(ctx, n)
	now := slotState{origin: n.origin}
	if err == nil {
		var cert tls.Certificate
		cert, err = tls.X509KeyPair(text, text)
		if err == nil {
			// Whatever the CA's idea of a lifetime, it is not asked again at once.
			now.cert, now.next = &cert, time.Now().Add(min(time.Until(cert.Leaf.NotAfter)/3, time.Hour))
			err = n.write("", slices.Concat([]byte(originPrefix+n.origin+"\n"), text))
		}
	}
	if ctx.Err() != nil && err != nil {
		return err
	} else if err != nil {
		s.failed(n, err, retry)
		return err
	}
	if n.source == subjects.SourceSupplied {
		now.next = time.Time{}
	}
	renewal := n.load().cert != nil
	n.state.Store(&now)
	n.reported = time.Time{}
	s.cfg.Changed()
	if renewal || n.source != subjects.SourceCluster {
		s.emit(n, subjects.EventCertIssued, "", "has a new certificate, until "+now.cert.Leaf.NotAfter.UTC().Format(time.RFC3339))
	}
	return os.RemoveAll(n.path + requestSuffix)
}

func (s *Store) failed(n need, cause error, retry time.Time) {
	state, pause, left := *n.load(), longestRetry, "has no certificate"
	if state.cert != nil {
		pause = min(pause, state.cert.Leaf.NotAfter.Sub(state.cert.Leaf.NotBefore)/30)
		left = "was not renewed, and its certificate ends at " + state.cert.Leaf.NotAfter.UTC().Format(time.RFC3339)
	}
	state.problem, state.next = cause.Error(), time.Now().Add(pause)
	if errors.Is(cause, errPending) {
		state.next = retry
	} else if subjects.CodeOf(cause) == subjects.CodeUnreachable { // the master may be back already, and its Check have come too soon
		state.next = time.Now().Add(min(pause, unansweredRetry))
	} else if !retry.IsZero() {
		state.problem, state.next = state.problem+"; the next try is at "+retry.Format(time.RFC3339), retry
	}
	n.state.Store(&state)
	s.cfg.Changed()
	if !errors.Is(cause, errPending) && time.Since(n.reported) > reportInterval {
		n.reported = time.Now()
		s.emit(n, subjects.EventCertFailing, subjects.SeverityWarning, left+": "+state.problem)
	}
}

func (s *Store) emit(n need, kind string, severity subjects.Severity, text string) {
	source := n.row("").Source
	s.cfg.Emit(subjects.Event{
		Kind:     kind,
		Severity: severity,
		Message:  fmt.Sprintf("%s (%s) %s", n.name, source, text),
		Data:     map[string]string{"name": n.name, "source": source},
	})
}
