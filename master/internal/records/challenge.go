package records

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"github.com/miekg/dns"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
)

const askInterval = time.Second

func answerTo(c acme.Challenge) state.DNSRecord {
	return state.DNSRecord{Name: c.DNS01TXTRecordName(), Type: "TXT", Value: c.DNS01KeyAuthorization()}
}

// A Refusal is the provider's, of a challenge's answer.
type Refusal struct{ cause error }

func (r Refusal) Error() string { return "the DNS challenge could not be answered: " + r.cause.Error() }

// CheckCredential saves an order that could not succeed.
func (k *Keeper) CheckCredential() error {
	_, err := k.provider()
	return err
}

// Present makes the record that answers a DNS challenge.
func (k *Keeper) Present(ctx context.Context, c acme.Challenge) error {
	k.writing.Lock()
	defer k.writing.Unlock()
	p, err := k.provider()
	if err != nil {
		return err
	}
	if k.answering == nil {
		k.answering = map[state.DNSRecord]bool{}
	}
	k.answering[answerTo(c)] = true
	if err := k.add(ctx, p, answerTo(c)); err != nil {
		return Refusal{err}
	}
	return nil
}

// CleanUp deletes it. After a failure or a crash, the next review does.
func (k *Keeper) CleanUp(ctx context.Context, c acme.Challenge) error {
	k.writing.Lock()
	defer k.writing.Unlock()
	delete(k.answering, answerTo(c))
	p, err := k.provider()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	return k.remove(ctx, p, answerTo(c))
}

// Wait returns once all of the zone's name servers have the record, or when its time is up: the CA may see more than the master does.
// No resolver is asked for the record itself, since that would remember its absence.
func (k *Keeper) Wait(ctx context.Context, c acme.Challenge) error {
	waiting, cancel := context.WithTimeout(ctx, k.Config.Wait)
	defer cancel()
	for !k.isServed(waiting, answerTo(c)) && bus.Sleep(waiting, askInterval) {
	}
	return ctx.Err()
}

func (k *Keeper) isServed(ctx context.Context, r state.DNSRecord) bool {
	servers, err := k.Resolver.LookupNS(ctx, k.Config.zoneOf(r.Name)+".")
	if err != nil {
		return false
	}
	for _, server := range servers {
		ips, _ := k.Resolver.LookupHost(ctx, server.Host) // with none, it does not count as served
		if !slices.ContainsFunc(ips, func(ip string) bool { return hasRecord(ctx, ip, r) }) {
			return false
		}
	}
	return true
}

func hasRecord(ctx context.Context, server string, r state.DNSRecord) bool {
	reply, err := dns.ExchangeContext(ctx, new(dns.Msg).SetQuestion(r.Name+".", dns.TypeTXT), net.JoinHostPort(server, "53"))
	return err == nil && slices.ContainsFunc(reply.Answer, func(rr dns.RR) bool {
		txt, ok := rr.(*dns.TXT)
		return ok && slices.Contains(txt.Txt, r.Value)
	})
}
