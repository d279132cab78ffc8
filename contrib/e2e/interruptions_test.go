package e2e

import (
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestARestoreIsNoRemoval(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(service("notes", process(t, "web", "one"), `volumes = ["data:data"]`)).OK()
	f.Must("snapshot", "notes")
	f.Must("restore", "notes", "--yes")
	f.Must("undeploy", "notes")
	// A node's events keep their order, so any from the restore has come before those of this deploy.
	f.Deploy(service("marker", process(t, "web", "one"))).OK()
	lab.Await(t, func() error { return lab.Has(f.Must("events", "--kind", subjects.EventServiceReady), "marker") })
	lab.Equal(t, "the removals", len(eventsOfKind(f, subjects.EventServiceRemoved)), 1)
}

func TestASnapshotReturnsOnceTheServiceIsBack(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.AddRepository(lab.PathRepository(t).Init()).OK()
	slow := script("web", "sleep 2; HOST=127.0.0.1 exec "+lab.Bin(t, "testapp"), `volumes = ["data:data"]`, internalRoute)
	for _, snapshot := range []string{"[snapshot]\nmethod = 'stop'", offsite} {
		f.Deploy(service("notes", snapshot, slow)).OK()
		before := lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0]
		lab.Lacks(t, f.Must("snapshot", "notes"), "warning")
		after := lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0]
		lab.Equal(t, "the state", after.State, subjects.StateRunning)
		lab.Equal(t, "having been started again", after.Started.After(*before.Started), true)
	}
}
