package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libdns/libdns"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	// The store is looked at each pollInterval. The provider is asked only after a change there, or at these intervals.
	pollInterval, retryInterval, reviewInterval = time.Second, time.Minute, time.Hour

	reviewTimeout = 5 * time.Minute
	ttl           = 5 * time.Minute
)

// A Keeper writes the records of one cluster.
type Keeper struct {
	Config Config
	State  *state.State
	Opener *bus.Opener
	// Resolver finds a zone's name servers.
	Resolver *net.Resolver
	// OnNewCredential is called when the secret has been given another value.
	OnNewCredential func()

	// writing is held while the provider is asked. It guards answering, which are the challenges that are under way.
	writing   sync.Mutex
	answering map[state.DNSRecord]bool

	mu        sync.Mutex
	problem   string
	operators map[string]bool // as of the last review
}

// Start keeps the records as wanted has them, until stop. That returns the IPs of each public hostname's edges.
func (k *Keeper) Start(wanted func(context.Context) map[string][]netip.Addr) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if k.Config.Provider != "" {
		running.Go(func() { k.run(ctx, wanted) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Makes reports whether a public hostname gets its records from mcp, so that nobody need be told to make them.
func (k *Keeper) Makes(hostname string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.Config.Records && k.Config.zoneOf(hostname) != "" && k.problem == "" && !k.operators[hostname]
}

// Problem says why the records are not as they should be, or is "".
func (k *Keeper) Problem() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.problem
}

func (k *Keeper) run(ctx context.Context, wanted func(context.Context) map[string][]netip.Addr) {
	var names map[string][]netip.Addr
	credential := k.credentialVersion()
	var due time.Time
	for ok := true; ok; ok = bus.Sleep(ctx, pollInterval) {
		lastNames, lastCredential := names, credential
		credential = k.credentialVersion()
		if credential != lastCredential {
			k.OnNewCredential()
		}
		if k.Config.Records {
			names = wanted(ctx)
		}
		if time.Now().Before(due) && credential == lastCredential && maps.EqualFunc(names, lastNames, slices.Equal) {
			continue
		}
		err := k.review(ctx, names)
		if ctx.Err() != nil {
			return
		}
		k.report(err)
		due = time.Now().Add(reviewInterval)
		if err != nil {
			due = time.Now().Add(retryInterval)
		}
	}
}

func (k *Keeper) credentialVersion() string {
	secret, _ := k.State.Secrets.Get(state.SecretKey(k.Config.Secret))
	return secret.Version
}

func (k *Keeper) report(err error) {
	problem := ""
	if err != nil {
		problem = fmt.Sprintf("public DNS could not be brought up to date: %.600s", err)
	}
	k.mu.Lock()
	before := k.problem
	k.problem = problem
	k.mu.Unlock()
	switch {
	case before == "" && problem != "":
		k.State.Emit(subjects.Event{Kind: subjects.EventDNSFailed, Severity: subjects.SeverityWarning, Message: problem})
	case before != "" && problem == "":
		k.State.Emit(subjects.Event{Kind: subjects.EventDNSRepaired, Message: "public DNS has every record again"})
	}
}

func (k *Keeper) review(ctx context.Context, wanted map[string][]netip.Addr) (err error) {
	k.writing.Lock()
	defer k.writing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	operators := map[string]bool{}
	for _, zone := range k.Config.Zones {
		s := k.surveyStore(zone, wanted)
		if !k.Config.Records && len(s.made) == 0 {
			continue
		}
		if zoneErr := k.reviewZone(ctx, zone, &s); zoneErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", zone, zoneErr))
		}
		maps.Copy(operators, s.operatorsNames())
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.operators = operators
	return err
}

// surveyStore leaves out the addresses that were made if records has been turned off since. They stay, for the operator to keep.
func (k *Keeper) surveyStore(zone string, wanted map[string][]netip.Addr) survey {
	s := survey{wanted: maps.Clone(wanted)}
	maps.DeleteFunc(s.wanted, func(name string, _ []netip.Addr) bool { return k.Config.zoneOf(name) != zone })
	for _, r := range k.State.DNSRecords.All() {
		if k.Config.zoneOf(r.Name) == zone && !k.answering[r] && (k.Config.Records || r.Type == "TXT") {
			s.made = append(s.made, r)
		}
	}
	return s
}

func (k *Keeper) reviewZone(ctx context.Context, zone string, s *survey) error {
	p, err := k.provider()
	if err != nil {
		return err
	}
	listed, err := p.GetRecords(ctx, zone+".")
	if err != nil {
		return err
	}
	for _, record := range listed {
		r := record.RR()
		name := strings.ToLower(libdns.AbsoluteName(r.Name, zone))
		s.present = append(s.present, state.DNSRecord{Name: strings.TrimSuffix(name, "."), Type: r.Type, Value: r.Data})
	}
	c := s.changes()
	for _, r := range c.add {
		if err := k.add(ctx, p, r); err != nil {
			return err
		}
		k.emit(subjects.EventDNSAdded, r, "added to")
	}
	for _, r := range c.remove {
		if err := k.remove(ctx, p, r); err != nil {
			return err
		}
		k.emit(subjects.EventDNSRemoved, r, "removed from")
	}
	for _, r := range c.forget {
		if err := k.State.DNSRecords.Delete(r.Key()); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) add(ctx context.Context, p provider, r state.DNSRecord) error {
	if err := k.State.DNSRecords.Put(r.Key(), r); err != nil {
		return err
	}
	return k.send(ctx, r, p.AppendRecords)
}

func (k *Keeper) remove(ctx context.Context, p provider, r state.DNSRecord) error {
	if err := k.send(ctx, r, p.DeleteRecords); err != nil {
		return err
	}
	return k.State.DNSRecords.Delete(r.Key())
}

func (k *Keeper) send(ctx context.Context, r state.DNSRecord, to func(context.Context, string, []libdns.Record) ([]libdns.Record, error)) error {
	zone := k.Config.zoneOf(r.Name)
	record, err := libdns.RR{Name: libdns.RelativeName(r.Name, zone), Type: r.Type, Data: r.Value, TTL: ttl}.Parse()
	if err != nil {
		return err
	}
	_, err = to(ctx, zone+".", []libdns.Record{record})
	return err
}

func (k *Keeper) emit(kind string, r state.DNSRecord, verb string) {
	k.State.Emit(subjects.Event{
		Kind: kind, Message: fmt.Sprintf("%s was %s public DNS", r, verb),
		Data: map[string]string{"name": r.Name, "type": r.Type, "value": r.Value},
	})
}
