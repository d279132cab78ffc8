package updates

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/state"
)

// updatesAtOnce bounds the automatic updates that are under way, since many services may have the same schedule.
const updatesAtOnce = 2

// Run does the checks and updates that are due, until ctx ends.
func (u *Updates) Run(ctx context.Context) {
	u.Fleet.AwaitReports(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	if u.Interval > 0 {
		tasks.Go(func() { u.keepChecking(ctx) })
	}
	scheduled := u.State.Services.Index(func(s state.Service) []string {
		if running := s.Running(); running == nil || running.Definition.Update.Auto == "" {
			return nil
		}
		return []string{""}
	})
	var busy sync.Map // has the names of the services whose update has begun, or waits for a slot
	slots := make(chan struct{}, updatesAtOnce)
	for bus.Sleep(ctx, time.Second) {
		for _, s := range scheduled.Get("") {
			if _, isBusy := busy.Load(s.Name); isBusy || !u.isUpdateDue(s, time.Now()) {
				continue
			}
			busy.Store(s.Name, true)
			tasks.Go(func() {
				defer busy.Delete(s.Name)
				slots <- struct{}{}
				defer func() { <-slots }()
				u.updateOnSchedule(ctx, s.Name)
			})
		}
	}
}

// keepChecking checks all services together, when the oldest check is an interval old, so that they share their questions.
func (u *Updates) keepChecking(ctx context.Context) {
	for bus.Sleep(ctx, min(u.Interval/4, time.Minute)) {
		services := u.State.Services.All()
		if !u.isCheckDue(services, time.Now()) {
			continue
		}
		if err := u.checkAll(ctx, services); err != nil && ctx.Err() == nil {
			u.Log.Warn("could not check the images", "err", err)
		}
	}
}

// isCheckDue counts a deploy as a service's first check, except that a cluster's first is at once.
func (u *Updates) isCheckDue(services []state.Service, now time.Time) bool {
	isFirst := len(u.State.ImageChecks.All()) == 0
	for _, s := range services {
		check, _ := u.State.ImageChecks.Get(state.ImageCheckKey(s.Name))
		if t := s.Running(); t != nil && (isFirst || now.Sub(cmp.Or(check.Time, t.Time)) >= u.Interval) {
			return true
		}
	}
	return false
}

// isUpdateDue waits for a node that is away, and for another change to end. A time that was missed is made up for, once.
func (u *Updates) isUpdateDue(s state.Service, now time.Time) bool {
	t := s.Running()
	check, _ := u.State.ImageChecks.Get(state.ImageCheckKey(s.Name))
	last := check.Updated
	if t.Time.After(last) { // so that starting a service, or ending its maintenance, brings no update along
		last = t.Time
	}
	if now.Before(t.Definition.Update.Next(last)) {
		return false
	}
	return u.Fleet.Presence(u.nodeOf(t)).Connected() && u.Planner.View(s.Name, now).Unattended() == ""
}

// updateOnSchedule notes the time last, so that the next master does again what this one is stopped in.
func (u *Updates) updateOnSchedule(ctx context.Context, service string) {
	snapshot, err := u.update(ctx, service)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		u.State.Emit(failureEvent(service, snapshot, err))
	}
	u.recording.Lock()
	defer u.recording.Unlock()
	err = u.State.ImageChecks.Update(state.ImageCheckKey(service), func(check *state.ImageCheck) error {
		check.Service, check.Updated = service, time.Now().UTC()
		return nil
	})
	if err != nil {
		u.Log.Warn("could not note an update", "service", service, "err", err)
		bus.Sleep(ctx, time.Minute) // or it would be due again at once
	}
}
