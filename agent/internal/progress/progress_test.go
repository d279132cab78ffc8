package progress_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/metacircular/mcp/agent/internal/progress"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
)

const mib, gib = 1 << 20, 1 << 30

func TestAFetchEndsOnlyWhenItStalls(t *testing.T) {
	// download takes a second for each MiB of a layer of 3 GiB, and stops short of its end.
	download := func(short int64) func(*progress.Meter, int64) {
		return func(m *progress.Meter, second int64) { m.Received("a", min(second*mib, 3*gib-short), 3*gib) }
	}
	for name, c := range map[string]struct {
		each    func(m *progress.Meter, second int64)
		written func(second int64) int64
		seconds int64
		// The last report, and what the error has if there is one.
		report, failure string
	}{
		"a slow line": {each: download(0), seconds: 3000, report: "2.93GiB of 3GiB"},
		"no answer":   {seconds: 600, failure: "no progress for 2m, after 0B"},
		"layers that the node has": {each: func(m *progress.Meter, _ int64) { m.Complete("a") },
			seconds: 3, report: "checking its layers"},
		"a stall halfway": {each: download(gib), seconds: 2400,
			report: "2GiB of 3GiB", failure: "no progress for 2m, after 2GiB of 3GiB"},
		"silent unpacking": {each: download(2 * mib), seconds: 3072 + 1800, report: "2.998GiB of 3GiB, unpacking"},
		"unpacking that never ends": {each: download(0), seconds: 3 * 3072,
			report: "3GiB, unpacking", failure: "no progress for 53m"},
		"a silent engine that writes": {written: func(second int64) int64 { return min(second, 550) << 10 },
			seconds: 600, report: "550KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var report string
				ctx := bus.OnProgress(t.Context(), func(text string) { report = text })
				var written func() int64
				if start := time.Now(); c.written != nil {
					written = func() int64 { return c.written(int64(time.Since(start).Seconds())) }
				}
				err := progress.Watch(ctx, written, func(ctx context.Context, m *progress.Meter) error {
					time.Sleep(time.Second / 2) // so that no update coincides with a report
					for second := int64(1); second <= c.seconds && ctx.Err() == nil; second++ {
						if c.each != nil {
							c.each(m, second)
						}
						time.Sleep(time.Second)
					}
					return ctx.Err()
				})
				lab.Equal(t, "the last report", report, c.report)
				if c.failure == "" {
					lab.Check(t, err)
					return
				}
				lab.Equal(t, "it stalled", errors.Is(err, progress.ErrStalled), true)
				lab.Contains(t, err.Error(), c.failure)
			})
		})
	}
}
