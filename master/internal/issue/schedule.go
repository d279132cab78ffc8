package issue

import (
	"slices"
	"time"

	"github.com/mholt/acmez/v3/acme"
	"golang.org/x/time/rate"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects/spec"
)

// retrySteps, times [acme] retry, are the waits after each failure in a row. The first is only to try another challenge.
// The default keeps within Let's Encrypt's limits, which the tests state.
var retrySteps = []int{0, 1, 5, 15, 30, 30, 30, 60, 60, 120, 120, 120, 360, 720}

func (a ACME) waitAfter(failures int) time.Duration {
	return a.Retry * time.Duration(retrySteps[min(failures, len(retrySteps))-1])
}

// rest is the least wait after the CA has said that a limit is reached, and between two renewals that it asks for.
func (a ACME) rest() time.Duration { return 30 * a.Retry }

// newRetryBudget bounds the retries of all names together, so that many which fail leave the account room for new ones.
func (a ACME) newRetryBudget() *rate.Limiter { return rate.NewLimiter(rate.Every(a.Retry*6/10), 100) }

const (
	week = 7 * 24 * time.Hour
	// weeklyForLAN is how many of a name's five certificates a week may have gone before only edges get more.
	weeklyForLAN = 4
)

// inLastWeek returns those of some times that still count towards that.
func inLastWeek(times []time.Time, now time.Time) []time.Time {
	return slices.DeleteFunc(slices.Clone(times), func(t time.Time) bool { return now.Sub(t) > week })
}

// challenges returns the kinds that can prove a hostname, the best first.
func challenges(hostname string, isPublic, answersDNS bool) (kinds []string) {
	if answersDNS {
		kinds = append(kinds, acme.ChallengeTypeDNS01)
	}
	if isPublic && !spec.IsWildcard(hostname) {
		kinds = append(kinds, acme.ChallengeTypeHTTP01, acme.ChallengeTypeTLSALPN01)
	}
	return kinds
}

// turn returns the kind of challenge to try now, and the one for after a failure.
func turn(o state.Order, kinds []string) (now, next string) {
	if o.Challenge == "" && o.ALPN {
		o.Challenge = acme.ChallengeTypeTLSALPN01
	}
	i := max(slices.Index(kinds, o.Challenge), 0)
	return kinds[i], kinds[(i+1)%len(kinds)]
}
