package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/subjects"
)

// retryInterval is the pause after an action that failed and must be done again.
const retryInterval = 2 * time.Second

// A Service is all that decisions about one service follow from. It is for one goroutine.
type Service struct {
	// CoreStarting says that the node's core services are starting, which the others wait for.
	CoreStarting bool
	// JobsHeld says that a snapshot or a move is waiting for the jobs, so that none may begin.
	JobsHeld bool
	// Attended are the ids of the runs for mcp run whose callers are there.
	Attended []string

	record          Record
	entry, previous []*Component // of the record's workloads

	instances []*Instance
	observed  time.Time
	current   bool  // the instances have been looked at since the last news
	blind     error // why the last look failed

	attempt  attempt
	switched bool // routes lead to the entry, though it is pending
	released bool
	hold     hold
	launch   launch
	// lostHosts are the addresses that the engine will not give out.
	lostHosts []int
	repairs   map[string]repair // by component
	retryAt   time.Time
	stuck     error // why the last attempt came to no outcome
	events    []subjects.Event
}

// An attempt is how far this run of the agent has come with a pending entry.
type attempt struct {
	prepared   bool
	tries      map[*Component]tries
	ready      []*Component
	leftovers  bool // something that was replaced could not be removed
	portsTried bool

	warnings, hints, deadPorts []string

	failure string
	culprit *Component // whose log goes with the failure
	log     string
	logRead bool
}

func newAttempt() attempt { return attempt{tries: map[*Component]tries{}} }

// NewService returns a service of which nothing is known but its record.
func NewService(r Record) *Service {
	s := &Service{repairs: map[string]repair{}, attempt: newAttempt()}
	s.SetRecord(r)
	return s
}

// SetRecord takes the record that is on disk. A new entry ends the attempt at the one before.
func (s *Service) SetRecord(r Record) {
	if r.Entry.Stamp != s.record.Entry.Stamp || r.Local.WaitsFor != s.record.Local.WaitsFor {
		workload := r.Entry.Workload
		s.entry, s.previous = r.Local.components(&workload), r.PreviousLocal.components(r.Previous)
		s.switched, s.released = false, false
		s.LookAgain()
	}
	if r.Previous == nil {
		s.previous = nil
	}
	s.record = r
}

// Record returns the record that decisions follow from.
func (s *Service) Record() Record { return s.record }

// Entry returns the components of the record's entry.
func (s *Service) Entry() []*Component { return s.entry }

// Serving returns the component with a name that routes lead to, or nil.
func (s *Service) Serving(name string) *Component { return named(s.serving(), name) }

// IsPrepared reports whether an attempt at the entry is under way, and past its Prepare.
func (s *Service) IsPrepared() bool { return s.attempt.prepared }

// Stuck returns why the pending entry has come to no outcome, while it waits to be tried again.
func (s *Service) Stuck() error { return s.stuck }

// LookAgain says that time has passed or that there is news, so that decisions start afresh from a look.
func (s *Service) LookAgain() {
	s.current, s.attempt, s.retryAt, s.stuck = false, newAttempt(), time.Time{}, nil
	for _, inst := range s.instances {
		inst.watchFailed = false
	}
}

// Begin notes what must show in routes and report before an action is done.
func (s *Service) Begin(a Action, now time.Time) {
	switch a.Kind {
	case Switch:
		s.switched = true
	case Stop:
		a.Instance.retired = true
		if len(a.Held) > 0 {
			s.beginHold(a.bringsUp, a.Held, now)
		}
	case Pause:
		a.Instance.watched = ""
	case Restart:
		s.countRestart(a.Component, a.Instance, now)
		if a.Instance.running() {
			a.Instance.retired = true
		}
	}
	if a.freezes {
		clear(s.repairs) // bringing it back is no crash loop
	}
}

// Finish notes how an action went.
func (s *Service) Finish(a Action, result Result, now time.Time) {
	starts := a.Kind == Start || a.Kind == Restart
	if starts && result.Err == nil && s.Find(a.Component) == nil {
		result.Err = errors.New("it was removed as it started")
	}
	if result.Err != nil {
		s.failed(a, result.Err, now)
		return
	}
	switch a.Kind {
	case Prepare:
		s.attempt.prepared, s.attempt.warnings, s.attempt.hints = true, result.Warnings, result.Hints
	case Start:
		s.noteTry(a.Component, now)
	case Sleep:
		tried := s.attempt.tries[a.Component]
		tried.rested = true
		s.attempt.tries[a.Component] = tried
	case StartJob:
		s.launch, s.current = launch{}, false
	case StoreJob:
		s.storedJob(a)
	case Restart:
		s.noteRestart(a.Component, nil, now)
	case AwaitReady, Adopt:
		if a.Kind == AwaitReady && !a.Instance.judged {
			s.events = append(s.events, VerdictEvent(a.Instance.Marks, a.Instance.ID, nil))
		}
		a.Instance.Judge(nil)
		s.attempt.ready = append(s.attempt.ready, a.Component)
	case Stop:
		a.Instance.Running = false
		s.current = s.current && a.Instance.Run == nil // a run's exit code is wanted
	case Remove:
		s.instances = slices.DeleteFunc(s.instances, func(inst *Instance) bool { return inst == a.Instance })
	case Release:
		s.released = true
	case TryPorts:
		s.attempt.portsTried, s.attempt.deadPorts = true, result.Warnings
	case ReadLog:
		for _, line := range result.Log {
			s.attempt.log += fmt.Sprintf("\n%s | %.500s", a.Component.Name, line)
		}
		s.attempt.logRead = true
	case Watch:
		a.Instance.watched = a.Component.checkHash
	case Store:
		s.stored(*a.Record)
	}
	if starts {
		inst := s.Find(a.Component)
		s.emit(subjects.EventInstanceStarted, "", eventData(inst.Marks, inst.ID), "%s/%s started", s.name(), inst.Component)
	}
}

func (s *Service) failed(a Action, err error, now time.Time) {
	_, exited := errors.AsType[exitError](err)
	switch {
	case a.freezes: // it is the snapshot that fails
	case exited && s.mayTryAgain(a.Component, now):
	case a.Kind == StartJob:
		s.launch.failure, s.current = err, false // it may have left an instance
	case a.Kind == Watch:
		a.Instance.watchFailed = true
	case a.Kind == Restart:
		s.noteRestart(a.Component, err, now)
	case a.onError == failEntry:
		s.attempt.failure, s.attempt.culprit = s.explain(a, err), a.bringsUp
	case a.onError == leaveBehind:
		s.attempt.leftovers = true
		s.attempt.warnings = append(s.attempt.warnings, "what was replaced is not gone yet: "+err.Error())
	default:
		s.LookAgain()
		s.retryAt = now.Add(retryInterval)
		if s.record.Outcome == Pending {
			s.stuck = err
		}
	}
}

func (s *Service) noteRestart(c *Component, failure error, now time.Time) {
	history := s.repairs[c.Name]
	history.failure, history.failedAt = failure, now
	s.repairs[c.Name] = history
}

// explain names the component that failed and those that never started.
func (s *Service) explain(a Action, cause error) string {
	if a.bringsUp == nil {
		return cause.Error()
	}
	what := a.bringsUp.Name + " "
	if a.Kind == Start {
		what += "did not start: "
	}
	what += cause.Error()
	if count := s.attempt.tries[a.bringsUp].count; count > 1 {
		what += fmt.Sprintf(", in each of %d tries", count)
	}
	parts := append([]string{what}, s.attempt.hints...)
	var never []string
	for _, later := range s.entry[slices.Index(s.entry, a.bringsUp)+1:] {
		if !s.Find(later).running() && (!later.IsJob() || s.owesOnce(later)) {
			never = append(never, later.Name)
		}
	}
	if len(never) > 0 {
		parts = append(parts, "never started: "+strings.Join(never, ", "))
	}
	return strings.ReplaceAll(strings.Join(parts, "; "), "\n", "; ")
}

func (s *Service) stored(r Record) {
	s.SetRecord(r)
	s.LookAgain()
	s.switched = false
	clear(s.repairs) // bringing back what ran before is no crash loop
	switch {
	case r.Entry.Tombstone && r.Entry.Interim:
	case r.Entry.Tombstone:
		s.emit(subjects.EventServiceRemoved, "", nil, "%s was removed", s.name())
	case r.Outcome == Applied && r.Sealed: // it is in place only after the commit
	case r.Outcome == Applied:
		s.emit(subjects.EventServiceReady, "", nil, "%s revision %d is in place", s.name(), r.Entry.Revision)
	default:
		first, _, _ := strings.Cut(r.Failure, "\n")
		s.emit(subjects.EventServiceFailed, subjects.SeverityError, nil,
			"%s revision %d failed: %s", s.name(), r.Entry.Revision, first)
	}
}

// TakeEvents returns what has happened since it was last called.
func (s *Service) TakeEvents() []subjects.Event {
	events := s.events
	s.events = nil
	return events
}

func (s *Service) emit(kind string, severity subjects.Severity, data map[string]string, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	s.events = append(s.events, subjects.Event{Kind: kind, Severity: severity, Service: s.name(), Message: message, Data: data})
}

func (s *Service) name() string { return s.record.Entry.Service }

// serving returns the components that routes lead to.
func (s *Service) serving() []*Component {
	switch {
	case s.record.Entry.Tombstone:
		return nil
	case s.switched || s.record.Outcome == Applied || s.record.Outcome == Kept:
		return s.entry
	}
	return s.previous
}
