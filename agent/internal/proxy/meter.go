package proxy

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/subjects"
)

// A meter counts one service's traffic where it comes in, so that a request that takes a hop counts once.
type meter struct {
	users int // routes; Proxy.mu guards it
	// waiting counts the requests whose reply has not begun.
	waiting atomic.Int64
	// refusals spaces the events about callers.
	refusals rate.Sometimes

	mu      sync.Mutex
	totals  Totals
	samples []subjects.Sample
}

// Totals are a service's traffic since the node began to serve it, as a subjects.Sample has it.
type Totals struct {
	Requests, Errors, Abandoned uint64
	Waited                      time.Duration
	Latency                     [len(subjects.Sample{}.Latency)]uint64
	Refused                     subjects.Refusals
	// Waiting are those whose reply has not begun yet.
	Waiting int64
}

// An outcome is how the wait for a reply has ended.
type outcome int

const (
	served outcome = iota
	failed
	abandoned
	refused // which refuse counts
)

func failedIf(bad bool) outcome {
	if bad {
		return failed
	}
	return served
}

// count notes a wait that ends now.
func (m *meter) count(began time.Time, how outcome) {
	if how == refused {
		return
	}
	now := time.Now()
	waited := now.Sub(began)
	bucket := min(bits.Len64(uint64(max(waited-1, 0)/time.Millisecond)), len(m.totals.Latency)-1)
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sampleAt(now)
	s.Requests++
	s.Latency[bucket]++
	m.totals.Requests++
	m.totals.Latency[bucket]++
	m.totals.Waited += waited
	switch how {
	case failed:
		s.Errors++
		m.totals.Errors++
	case abandoned:
		s.Abandoned++
		m.totals.Abandoned++
	}
}

func (m *meter) refuse(why subjects.Refusals) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sampleAt(time.Now()).Refused.Add(why)
	m.totals.Refused.Add(why)
}

// sampleAt is called with mu locked.
func (m *meter) sampleAt(now time.Time) *subjects.Sample {
	slot := now.Truncate(subjects.SampleInterval)
	if len(m.samples) == 0 || slot.After(m.samples[len(m.samples)-1].Time) {
		m.samples = append(recent(m.samples), subjects.Sample{Time: slot.UTC()})
	}
	return &m.samples[len(m.samples)-1]
}

func (m *meter) read() Totals {
	m.mu.Lock()
	defer m.mu.Unlock()
	totals := m.totals
	totals.Waiting = m.waiting.Load()
	return totals
}

func recent(samples []subjects.Sample) []subjects.Sample {
	return slices.DeleteFunc(samples, func(s subjects.Sample) bool { return time.Since(s.Time) > subjects.SampleWindow })
}

// meterName is a route's service, or for a manual one its hostname.
func meterName(r Route) string { return cmp.Or(r.Service, r.Hostname) }

func (p *Proxy) retainMeter(r Route) *meter {
	m := p.meters[meterName(r)]
	if m == nil {
		m = &meter{refusals: rate.Sometimes{Interval: refusalEventGap}}
		p.meters[meterName(r)] = m
	}
	m.users++
	return m
}

func (p *Proxy) releaseMeter(route *Route) {
	route.meter.users--
	if route.meter.users == 0 {
		delete(p.meters, meterName(*route))
	}
}

// Samples returns a service's recent traffic.
func (p *Proxy) Samples(service string) []subjects.Sample {
	p.mu.RLock()
	m := cmp.Or(p.meters[service], new(meter))
	p.mu.RUnlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting := m.waiting.Load()
	if waiting <= 0 {
		return recent(slices.Clone(m.samples))
	}
	m.sampleAt(time.Now())
	samples := recent(slices.Clone(m.samples))
	samples[len(samples)-1].Waiting = uint32(waiting)
	return samples
}

// Totals returns the traffic of each service that has had any, and under "" what was no service's.
func (p *Proxy) Totals() map[string]Totals {
	p.mu.RLock()
	defer p.mu.RUnlock()
	all := map[string]Totals{"": p.strays.read()}
	for name, m := range p.meters {
		all[name] = m.read()
	}
	maps.DeleteFunc(all, func(_ string, t Totals) bool { return t == Totals{} })
	return all
}
