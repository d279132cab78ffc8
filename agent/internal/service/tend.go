package service

import (
	"context"
	"time"

	"github.com/metacircular/mcp/subjects/spec"
)

const (
	// The first restart is at once. Later ones wait, doubling from the first of these to the second.
	firstBackoff, longestBackoff = 500 * time.Millisecond, 30 * time.Second
	// stableTime is how long an instance must run for its back-off to start afresh.
	stableTime = 20 * time.Second
)

// A repair is the history of restarting one component.
type repair struct {
	total  int
	inARow int
	last   time.Time
	spells []time.Time // when each recent run of failures began
	// failure is why the last attempt did not start it.
	failure error
}

func (rp *repair) due() time.Time {
	if rp.inARow == 0 {
		return time.Time{}
	}
	return rp.last.Add(min(firstBackoff<<min(rp.inARow-1, 10), longestBackoff))
}

func (u *unit) repairOf(p plan) *repair {
	if u.repairs[p.Name] == nil {
		u.repairs[p.Name] = new(repair)
	}
	return u.repairs[p.Name]
}

// tend keeps a settled service as its record says, and returns how soon to look again.
func (u *unit) tend(ctx context.Context, r record) time.Duration {
	if err := u.look(ctx, r); err != nil {
		return retryInterval
	}
	serving, pause := plans(r.serving()), reviewInterval
	if len(serving) == 0 && r.Outcome == reverted || u.hasStray(serving) {
		// First, since a failed instance may hold the volume or port that the old one needs back.
		if err := u.discardOthers(ctx, serving, &r.Entry.Workload); err != nil {
			u.cfg.Log.Warn("could not remove an instance; trying again", "service", u.name, "err", err)
			return retryInterval
		}
	}
	if err := u.stopUnwanted(ctx, serving); err != nil {
		u.cfg.Log.Warn("could not stop an instance; trying again", "service", u.name, "err", err)
		return retryInterval
	}
	waiting := u.coreStarting.Load() && !isCore(r) // or for an earlier component to become ready
	for _, p := range serving {
		if wait := u.tendOne(ctx, r, p, waiting); wait > 0 {
			pause = min(pause, wait)
		}
		inst := u.find(p)
		waiting = waiting || inst != nil && inst.Running && inst.verdict.Load() == nil
	}
	return pause
}

func (u *unit) hasStray(serving []plan) bool {
	for _, inst := range u.instances {
		if _, wanted := planOf(serving, inst); !wanted {
			return true
		}
	}
	return false
}

func (u *unit) tendOne(ctx context.Context, r record, p plan, waiting bool) (wait time.Duration) {
	inst, rp := u.find(p), u.repairOf(p)
	if time.Since(rp.last) > stableTime+longestBackoff || inst != nil && inst.ready() && time.Since(rp.last) > stableTime {
		rp.inARow = 0
	}
	if inst != nil && inst.Running && !inst.retired && (inst.failure() == nil || p.Restart == spec.RestartNo) {
		if err := u.monitor(ctx, p, inst); err != nil {
			return retryInterval
		} else if rp.inARow > 0 { // to see that it has become stable
			return max(time.Until(rp.last.Add(stableTime)), retryInterval)
		}
		return 0
	}
	if !wantsStart(p, inst) || waiting {
		return 0
	}
	if wait := time.Until(rp.due()); wait > 0 {
		return wait
	}

	if inst != nil && !inst.retired {
		rp.total++
	}
	if rp.inARow++; inst != nil && !inst.retired || rp.failure != nil {
		u.reportRestart(p, rp)
	}
	rp.last, rp.failure = time.Now(), nil
	if inst != nil && inst.Running {
		brief, cancel := context.WithTimeout(ctx, heldStreamGrace)
		inst.traffic.Drain(brief, 0) // it does not answer, so its requests would never finish
		cancel()
		rp.failure = inst.runtime.Stop(ctx, inst.ID, p.StopGrace())
		inst.retired = true
	}
	if rp.failure == nil {
		_, rp.failure = u.start(ctx, r, p)
	}
	if ctx.Err() != nil {
		rp.failure = nil
	} else if rp.failure != nil {
		u.cfg.Log.Warn("could not start an instance; trying again", "service", u.name, "component", p.Name, "err", rp.failure)
		return max(time.Until(rp.due()), firstBackoff)
	}
	u.poke()
	return 0
}

// wantsStart applies the restart policy to an instance that is not serving.
func wantsStart(p plan, inst *instance) bool {
	switch {
	case p.stopped():
		return false
	case inst == nil || inst.retired || inst.Running || inst.Started.IsZero():
		return true
	case p.Restart == spec.RestartOnFailure:
		return inst.ExitCode != 0
	}
	return p.Restart != spec.RestartNo
}
