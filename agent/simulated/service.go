package simulated

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/metacircular/mcp/agent/internal/data"
	"github.com/metacircular/mcp/agent/internal/plan"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
)

var (
	errPrepare  = errors.New("the image cannot be fetched")
	errStart    = errors.New("the program cannot be run")
	errNotReady = errors.New("was not ready in time")
)

// A service stands in for the agent's executor.
type service struct {
	name string
	node *Node
	storage
	record     plan.Record  // the disk
	containers []*container // the engine
	// news of jobs, until they are taken
	jobNews []JobNews
	memory
}

// memory is what a restart of the agent loses.
type memory struct {
	planner *plan.Service
	data    *data.Keeper
	// idle says that the last action was Wait, which ends at wake or with news.
	idle, news bool
	wake       time.Time
	// awaiting is an AwaitReady that has begun. It fails at deadline.
	awaiting *plan.Action
	deadline time.Time
	checks   []check

	targets []plan.Target
	report  subjects.Observation
	stuck   error
}

type container struct {
	runtime.Instance
	image               string
	hasData, neverReady bool
	// ends is when a job's exits by itself, with exitsWith.
	ends      time.Time
	exitsWith int
}

// A check is a watch that has yet to give its verdict.
type check struct {
	instance *plan.Instance
	due      time.Time
	failure  error
}

func (s *service) step(now time.Time) (fmt.Stringer, time.Time) {
	if s.planner == nil {
		s.planner = plan.NewService(s.record)
	}
	s.planner.SetRecord(s.record)
	s.deliverVerdicts(now)
	s.endJobs(now)
	if s.awaiting != nil {
		return s.awaitReady(now)
	}
	if s.idle && (s.news || !s.wake.IsZero() && !now.Before(s.wake)) {
		s.news = false
		s.planner.LookAgain()
	}

	a := s.planner.Next(now)
	wasIdle := s.idle
	s.idle, s.wake = a.Kind == plan.Wait, a.Until
	if s.idle && !wasIdle {
		s.publish()
	}
	switch {
	case s.idle && s.news:
		return s.step(now)
	case s.idle:
		return nil, s.nextVerdictOr(a.Until)
	case a.Kind == plan.AwaitReady:
		s.awaiting, s.deadline = new(a), now.Add(a.Component.StartTimeout())
		return s.awaitReady(now)
	}
	s.planner.Begin(a, now)
	return s.finish(a, s.do(a, now), now)
}

func (s *service) finish(a plan.Action, err error, now time.Time) (fmt.Stringer, time.Time) {
	s.planner.Finish(a, plan.Result{Err: err}, now)
	s.planner.TakeEvents()
	s.publish()
	return a, time.Time{}
}

func (s *service) do(a plan.Action, now time.Time) error {
	switch a.Kind {
	case plan.Look:
		s.look(now)
	case plan.Prepare:
		w := s.record.Entry.Workload
		if w.Wanted() == subjects.WantedStopped {
			return nil
		}
		if s.node.behave(w).FailsPrepare {
			return errPrepare
		}
		return s.keeper().Check(context.Background(), w, s.record.Entry.Data)
	case plan.Start, plan.Restart:
		err := s.start(a.Component, now)
		s.look(now)
		return err
	case plan.StartJob:
		return s.startJob(a, now)
	case plan.Stop:
		if c := s.container(a.Instance.ID); c.Running {
			c.Running, c.ExitCode, c.Finished = false, 0, now
		}
	case plan.Remove:
		s.containers = slices.DeleteFunc(s.containers, func(c *container) bool { return c.ID == a.Instance.ID })
	case plan.Watch:
		next := check{instance: a.Instance, due: now}
		if s.container(a.Instance.ID).neverReady {
			next.due, next.failure = now.Add(a.Component.StartTimeout()), errNotReady
		}
		s.checks = append(s.checks, next)
	case plan.Store, plan.StoreJob:
		s.record = *a.Record
	}
	return nil
}

func (s *service) look(now time.Time) {
	found := make([]runtime.Instance, len(s.containers))
	for i, c := range s.containers {
		found[i] = c.Instance
	}
	s.planner.Observe(found, 0, now)
}

// useData is what comes before any start.
func (s *service) useData(component *plan.Component) error {
	if err := s.keeper().Check(context.Background(), *component.Workload, s.record.Entry.Data); err != nil {
		return err
	}
	if component.HasData() {
		s.mount()
		return s.keeper().NoteInUse(context.Background(), *component.Workload, s.record.Entry.Data)
	}
	return nil
}

func (s *service) start(component *plan.Component, now time.Time) error {
	if err := s.useData(component); err != nil {
		return err
	}
	i := slices.IndexFunc(s.containers, func(c *container) bool { return c.Hash == component.Hash })
	if i < 0 {
		i = len(s.containers)
		s.containers = append(s.containers, s.create(component))
	}
	c, behaviour := s.containers[i], s.node.behave(*component.Workload)
	if behaviour.FailsStart {
		c.Running = false
		return errStart
	}
	if !now.After(c.Started) { // runs are told apart by their starts, and the caller's clock may stand still
		now = c.Started.Add(time.Nanosecond)
	}
	c.Running, c.Started, c.ExitCode, c.neverReady = true, now, 0, behaviour.NeverReady
	return nil
}

func (s *service) create(component *plan.Component) *container {
	s.node.created++
	c := &container{image: component.Workload.Images[component.Name].ID, hasData: component.HasData()}
	c.ID = s.node.name + "-" + strconv.Itoa(s.node.created)
	c.Marks = runtime.Marks{Service: s.record.Entry.Service, Component: component.Name, Hash: component.Hash}
	return c
}

// awaitReady is the one action that takes time. It counts as done in the step in which it ends.
func (s *service) awaitReady(now time.Time) (fmt.Stringer, time.Time) {
	a := *s.awaiting
	s.look(now)
	err := s.planner.Lost(a)
	if err == nil && s.container(a.Instance.ID).neverReady {
		if now.Before(s.deadline) {
			s.publish()
			return nil, s.nextVerdictOr(s.deadline)
		}
		err = errNotReady
	}
	s.awaiting = nil
	return s.finish(a, err, now)
}

// deliverVerdicts ends the checks that are due, and those of runs that are over.
func (s *service) deliverVerdicts(now time.Time) {
	var open []check
	for _, ch := range s.checks {
		c := s.container(ch.instance.ID)
		switch {
		case c == nil || !c.Running || !c.Started.Equal(ch.instance.Started):
		case now.Before(ch.due):
			open = append(open, ch)
		case ch.failure != nil || !ch.instance.Ready():
			ch.instance.Judge(ch.failure)
			s.news = true
		}
	}
	s.checks = open
}

func (s *service) nextVerdictOr(wake time.Time) time.Time {
	for _, ch := range s.checks {
		if wake.IsZero() || ch.due.Before(wake) {
			wake = ch.due
		}
	}
	for _, c := range s.containers {
		if c.Running && c.Run != nil && (wake.IsZero() || c.ends.Before(wake)) {
			wake = c.ends
		}
	}
	return wake
}

func (s *service) container(id string) *container {
	for _, c := range s.containers {
		if c.ID == id {
			return c
		}
	}
	return nil
}

func (s *service) publish() {
	s.targets = s.planner.Targets()
	s.report, s.stuck = s.planner.Report(s.targets, nil), s.planner.Stuck()
	for i, status := range s.report.Routes {
		s.report.Routes[i].URL = "https://" + status.Hostname + ":" + strconv.Itoa(status.Port)
	}
}
