package service

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	// loopRestarts in a row are a crash loop. flapRestarts within flapWindow, with stable runs between them, are flapping.
	loopRestarts, flapRestarts = 4, 4
	flapWindow                 = 15 * time.Minute
	killedCode                 = 128 + int(syscall.SIGKILL)
	// coreWait is the most that other services wait for core ones after a start.
	coreWait = 30 * time.Second
)

// reportExit tells of an instance that ended unasked. podman does not say whether memory ran out,
// so a SIGKILL is put down to that if the kernel has killed for memory since the instance was last seen running.
func (u *unit) reportExit(inst *instance, found runtime.Instance) {
	data := inst.eventData()
	data["exit_code"] = strconv.Itoa(found.ExitCode)
	if found.OutOfMemory || found.ExitCode == killedCode && oomKills() > inst.oomKills {
		u.emit(subjects.EventInstanceOOM, subjects.SeverityError, data, "%s/%s was killed for lack of memory", u.name, found.Component)
	}
	u.emit(subjects.EventInstanceExited, subjects.SeverityWarning, data, "%s/%s exited with code %d", u.name, found.Component, found.ExitCode)
}

func oomKills() (n uint64) {
	stats, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(stats), "\noom_kill ")
	_, _ = fmt.Sscan(rest, &n) // elsewhere than on Linux it stays 0
	return n
}

// reportRestart tells of a crash loop or of flapping, once for each spell.
func (u *unit) reportRestart(p plan, rp *repair) {
	data := map[string]string{"component": p.Name}
	if rp.inARow == loopRestarts {
		u.emit(subjects.EventInstanceCrashLoop, subjects.SeverityError, data, "%s/%s keeps failing, and is restarted at longer and longer intervals; see mcp logs %[1]s", u.name, p.Name)
	}
	if rp.inARow > 1 {
		return
	}
	rp.spells = append(slices.DeleteFunc(rp.spells, func(t time.Time) bool { return time.Since(t) > flapWindow }), time.Now())
	if len(rp.spells) == flapRestarts {
		u.emit(subjects.EventInstanceFlapping, subjects.SeverityWarning, data, "%s/%s has failed and recovered %d times within %v", u.name, p.Name, flapRestarts, spec.Duration(flapWindow))
	}
}

func isCore(r record) bool {
	w := r.serving()
	return w != nil && w.Definition.Tier == spec.TierCore
}

// awaitCore lets the other services start once the core ones are ready, or are not about to be.
func (m *Manager) awaitCore(core []*unit) {
	ctx, cancel := context.WithTimeout(m.ctx, coreWait)
	defer cancel()
	for _, u := range core {
		u.awaitReport(ctx, func(i subjects.Instance) bool {
			return i.State != subjects.StateRunning && i.State != subjects.StateStopped
		})
	}
	m.coreStarting.Store(false)
	for _, u := range m.all() {
		u.poke()
	}
}
