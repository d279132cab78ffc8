package offsite

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestHowLongACommandWaitsForASlowList(t *testing.T) {
	tests := []struct {
		name      string
		hasListed bool
		failure   string
		takes     time.Duration
		want      time.Duration
	}{
		{name: "a quick one", hasListed: true, takes: time.Second, want: time.Second},
		{name: "a slow one", hasListed: true, takes: time.Minute, want: refreshWait},
		{name: "a slow first one", takes: time.Minute, want: time.Minute},
		{name: "a first one that hangs", takes: time.Hour, want: listTimeout},
		{name: "one that has failed before", failure: "no route to host", takes: time.Minute, want: refreshWait},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				repository := &tended{ctx: t.Context(), listing: chore{failure: tt.failure}}
				if tt.hasListed {
					repository.listedAt = time.Now()
				}
				listing := time.AfterFunc(tt.takes, func() {
					repository.mu.Lock()
					defer repository.mu.Unlock()
					close(repository.awaiting[0])
				})
				defer listing.Stop()

				began := time.Now()
				repository.awaitListing(t.Context())
				if waited := time.Since(began); waited != tt.want {
					t.Errorf("waited %v, want %v", waited, tt.want)
				}
			})
		})
	}
}
