package issue

import (
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/master/internal/state"
)

var byDefault = ACME{Retry: 2 * time.Minute}

// failingOrders returns when names that always fail are ordered, from their deploy on.
func failingOrders(names int, until time.Duration) (times []time.Time) {
	start, budget := time.Unix(0, 0), byDefault.newRetryBudget()
	failures, due := make([]int, names), slices.Repeat([]time.Time{start}, names)
	for {
		i := slices.Index(due, slices.MinFunc(due, time.Time.Compare))
		now := due[i]
		if now.Sub(start) > until {
			return times
		}
		if failures[i] > 0 && !budget.AllowN(now, 1) {
			due[i] = now.Add(byDefault.Retry)
			continue
		}
		failures[i]++
		times, due[i] = append(times, now), now.Add(byDefault.waitAfter(failures[i]))
	}
}

// The limits are those of letsencrypt.org/docs/rate-limits, each a bucket that is refilled at a steady rate.
func TestRetriesKeepWithinLetsEncryptsLimits(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		limit  string
		size   int
		refill time.Duration
		names  int
		until  time.Duration
	}{
		{"failed authorizations for a name", 5, 12 * time.Minute, 1, 30 * day},
		{"failed authorizations in a row, which pause a name", 1152, day, 1, 3650 * day},
		{"new orders for an account", 300, 36 * time.Second, 150, 2 * day},
	} {
		bucket, times := rate.NewLimiter(rate.Every(c.refill), c.size), failingOrders(c.names, c.until)
		if len(times) <= c.size {
			t.Errorf("%s: %d orders cannot reach the limit", c.limit, len(times))
		}
		if i := slices.IndexFunc(times, func(at time.Time) bool { return !bucket.AllowN(at, 1) }); i >= 0 {
			t.Errorf("%s: order %d, after %v, is over the limit", c.limit, i+1, times[i].Sub(times[0]))
		}
	}
}

func TestChallengesTakeTurns(t *testing.T) {
	for _, c := range []struct {
		hostname             string
		isPublic, answersDNS bool
		stored               state.Order
		want                 string
	}{
		{"a.example.com", true, false, state.Order{}, "http-01 tls-alpn-01 http-01"},
		{"a.example.com", true, false, state.Order{ALPN: true}, "tls-alpn-01 http-01 tls-alpn-01"},
		{"a.example.com", true, false, state.Order{Challenge: "dns-01"}, "http-01 tls-alpn-01 http-01"},
		{"a.example.com", true, true, state.Order{}, "dns-01 http-01 tls-alpn-01"},
		{"a.example.com", false, true, state.Order{Challenge: "http-01"}, "dns-01 dns-01 dns-01"},
		{"*.example.com", true, true, state.Order{}, "dns-01 dns-01 dns-01"},
	} {
		o, got := c.stored, make([]string, 3)
		for i := range got {
			got[i], o.Challenge = turn(o, challenges(c.hostname, c.isPublic, c.answersDNS))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
