package plan

import (
	"fmt"
	"time"

	"github.com/metacircular/mcp/subjects/spec"
)

// An Action is one thing for the executor to do.
type Action struct {
	Kind Kind
	// Component is nil for an action on the whole service, and for an instance that no known workload has.
	Component *Component
	// Instance is nil for an action on the whole service, and for starting a component that has none yet.
	Instance *Instance
	// LongDrain, for Stop, says that no request waits for a successor, so open streams get more time.
	LongDrain bool
	// Held, for Stop, are other instances whose requests must end first. Their routes hold new ones.
	Held []*Instance
	// First, for AwaitReady, says that the component has never run, and so may have data to initialise.
	First bool
	// Run is the id of a job's run, for StartJob and the StoreJob before it.
	Run string
	// Record is what to Store, or for StoreJob.
	Record *Record
	// Until ends a Wait or a Sleep. If it is zero, only news ends a Wait.
	Until time.Time

	onError  consequence
	bringsUp *Component // the component to blame if the entry fails here
	job      string     // the one that StoreJob is about
	freezes  bool       // it is for a snapshot
}

// A Kind is a kind of Action.
type Kind string

// The kinds of action. Only Store and StoreJob write the record. Any of them can be cut short and done again.
const (
	Look       Kind = "look"          // list the instances, and call Observe or CannotObserve
	Prepare    Kind = "prepare"       // get images, secrets, certificates and listeners, and touch nothing that runs
	Start      Kind = "start"         // make the instance unless it is there, start it, and look
	Adopt      Kind = "adopt"         // take a container that was started by hand as it is
	AwaitReady Kind = "await ready"   // check the instance, and look, until it passes or Lost says that it never will
	Switch     Kind = "switch routes" // lead the routes to the entry's instances
	Stop       Kind = "stop"          // drain the instance, and then signal it
	Remove     Kind = "remove"        // delete an instance that has stopped
	Release    Kind = "release"       // delete the network and the hosts files of a service with no instances
	TryPorts   Kind = "try ports"     // connect to the published ports
	ReadLog    Kind = "read log"      // read the end of a failed instance's log
	Store      Kind = "record"        // write the entry's outcome
	Watch      Kind = "watch"         // check the instance from now on, and call Judge with each verdict
	Restart    Kind = "restart"       // stop the instance if it runs, and Start
	StoreJob   Kind = "record job"    // write that a job's run begins or has ended, or when the next is due
	StartJob   Kind = "start job"     // make the instance of a run, in place of one that never started, and start it
	Sleep      Kind = "sleep"         // let time pass before another try
	Pause      Kind = "pause"         // suspend a container
	Wait       Kind = "wait"          // do nothing, and then call LookAgain
)

// A consequence is what follows if an action fails.
type consequence int

const (
	tryAgain    consequence = iota
	failEntry               // the entry has failed
	leaveBehind             // the entry succeeds with a warning, and maintain clears up
)

// A Result is how an action went.
type Result struct {
	Err error
	// Warnings come from Prepare and TryPorts. Hints, from Prepare, are the warnings that may explain a failure to start.
	Warnings, Hints []string
	// Log comes from ReadLog.
	Log []string
}

func (a Action) String() string {
	switch {
	case a.Kind == Store:
		return fmt.Sprintf("%s %s", a.Kind, a.Record.Outcome)
	case a.Kind == StoreJob:
		return fmt.Sprintf("%s %s", a.Kind, a.job)
	case !a.Until.IsZero():
		return fmt.Sprintf("%s until %s", a.Kind, a.Until.UTC().Format("15:04:05.999"))
	case a.Component != nil:
		return fmt.Sprintf("%s %s@%d", a.Kind, a.Component.Name, a.Component.Workload.Revision)
	case a.Instance != nil:
		return fmt.Sprintf("%s %s (%.12s)", a.Kind, a.Instance.Component, a.Instance.ID)
	}
	return string(a.Kind)
}

// StopGrace returns the time between SIGTERM and SIGKILL for the action's instance.
func (a Action) StopGrace() time.Duration {
	if a.Component == nil {
		return spec.Component{}.StopGrace()
	}
	return a.Component.StopGrace()
}
