package records

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/libdns/libdns"
	"github.com/miekg/dns"
)

const (
	exchangeTimeout = 10 * time.Second
	// clockFudge is how many seconds the server's clock may differ.
	clockFudge = 300
)

// An updater is the provider for a server that takes dynamic updates (RFC 2136), signed with a TSIG key.
type updater struct{ server, keyName, algorithm, key string }

// sign returns the keys that the message must be sent with.
func (u *updater) sign(m *dns.Msg) (map[string]string, error) {
	if _, err := base64.StdEncoding.DecodeString(u.key); err != nil {
		return nil, errors.New("the secret of [acme.dns] must be only the TSIG key, in base64")
	}
	name := dns.CanonicalName(u.keyName)
	m.SetTsig(name, dns.CanonicalName(u.algorithm), clockFudge, time.Now().Unix())
	return map[string]string{name: u.key}, nil
}

// GetRecords transfers the zone.
func (u *updater) GetRecords(ctx context.Context, zone string) (records []libdns.Record, err error) {
	query := new(dns.Msg).SetAxfr(zone)
	keys, err := u.sign(query)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: exchangeTimeout}).DialContext(ctx, "tcp", u.server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	transfer := &dns.Transfer{Conn: &dns.Conn{Conn: conn}, TsigSecret: keys, ReadTimeout: exchangeTimeout}
	parts, err := transfer.In(query, u.server)
	if err != nil {
		return nil, err
	}
	for part := range parts {
		if part.Error != nil {
			return nil, fmt.Errorf("%s did not transfer the zone; check the key, and that it may transfer: %w", u.server, part.Error)
		}
		for _, rr := range part.RR {
			records = append(records, fromWire(rr, zone))
		}
	}
	return records, nil
}

func fromWire(rr dns.RR, zone string) libdns.RR {
	h := rr.Header()
	data := strings.TrimPrefix(rr.String(), h.String())
	if txt, ok := rr.(*dns.TXT); ok {
		data = strings.Join(txt.Txt, "")
	}
	return libdns.RR{Name: libdns.RelativeName(dns.CanonicalName(h.Name), zone), Type: dns.TypeToString[h.Rrtype], Data: data}
}

// AppendRecords implements libdns.RecordAppender.
func (u *updater) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, u.update(ctx, zone, records, (*dns.Msg).Insert)
}

// DeleteRecords implements libdns.RecordDeleter.
func (u *updater) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return records, u.update(ctx, zone, records, (*dns.Msg).Remove)
}

func (u *updater) update(ctx context.Context, zone string, records []libdns.Record, change func(*dns.Msg, []dns.RR)) error {
	request := new(dns.Msg).SetUpdate(zone)
	for _, record := range records {
		r := record.RR()
		rr, err := dns.NewRR(fmt.Sprintf("%s %d IN %s %s", libdns.AbsoluteName(r.Name, zone), int(r.TTL.Seconds()), r.Type, r.Data))
		if err != nil {
			return err
		}
		change(request, []dns.RR{rr})
	}
	keys, err := u.sign(request)
	if err != nil {
		return err
	}
	reply, _, err := (&dns.Client{Net: "tcp", TsigSecret: keys, Timeout: exchangeTimeout}).ExchangeContext(ctx, request, u.server)
	if reply == nil || reply.Rcode == dns.RcodeSuccess {
		return err
	}
	answer := dns.RcodeToString[reply.Rcode]
	if signature := reply.IsTsig(); signature != nil && signature.Error != 0 {
		answer += ", " + dns.RcodeToString[int(signature.Error)]
	}
	return fmt.Errorf("%s answered %s; check the key, and that it may update %s", u.server, answer, strings.TrimSuffix(zone, "."))
}
