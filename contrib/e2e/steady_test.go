package e2e

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestNoSafeRequestFailsWhenAnInstanceIsKilled(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.Deploy(service("notes", container("web", f.lab.Push("notes:v1", "one")), publicRoute("notes.example.com"))).OK()
		old := f.public.Must(notesURL + "/run")
		pid := f.engine.Must("inspect", "--format", "{{.State.Pid}}", f.engine.Containers("notes-*")[0])

		const clients, most = 4, 20_000
		var asking sync.WaitGroup
		var answered atomic.Int32
		for range clients {
			asking.Go(func() {
				for range most {
					run, err := f.public.Fetch(notesURL + "/run")
					if err != nil {
						t.Errorf("a GET failed: %v", err)
					}
					if err != nil || run != old {
						return
					}
					answered.Add(1)
				}
				t.Error("the old instance answered to the end")
			})
		}
		lab.Await(t, func() error { return lab.Same("the clients are under way", answered.Load() > 2*clients, true) })
		f.worker.Machine.Must("sh", "-c", "kill -9 "+pid)
		asking.Wait()
	})
}

func TestAMasterThatStalledBlamesNoNode(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t, quickProbe)
	f.Master.Signal(syscall.SIGSTOP)
	f.worker.Await("lost the link to the master")
	f.edge.Await("lost the link to the master")
	// With its agent stopped too, the worker is still away when the master has probed it.
	f.worker.Signal(syscall.SIGSTOP)
	f.Master.Signal(syscall.SIGCONT)
	time.Sleep(4 * time.Second)
	f.worker.Signal(syscall.SIGCONT)
	lab.Await(t, func() error { return f.Deploy(notes(t, "one")).Err() })
	lab.Equal(t, "the nodes that were down", len(f.events(t, "--kind", subjects.EventNodeDown)), 0)
	lab.Lacks(t, f.worker.Log()+f.edge.Log(), "did not accept")

	f.worker.Kill()
	f.AwaitNode("rift", subjects.NodeUnhealthy)
}

func TestATunnelOnALongLineKeepsConnectionsReady(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		edge, home lab.Version
		ready      int
	}{{lab.Current, lab.Current, 64}, {lab.Current, lab.Released, 64}, {lab.Released, lab.Current, 4}} {
		t.Run(fmt.Sprintf("edge %s home %s", c.edge, c.home), func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			cluster := l.Cluster(l.Machine("hub"))
			edge := cluster.Join(l.Machine("svc"), lab.NodeOptions{Role: subjects.RoleEdge, Version: c.edge})
			home, _ := l.BehindSlowLine("home", 20*time.Millisecond)
			cluster.Join(home, lab.NodeOptions{NoAddress: true, Version: c.home})
			cluster.Deploy(notes(t, "one")).OK()
			lab.Await(t, func() error {
				open := strings.Count(home.Must("ss", "-Htn", "state", "established", "dport", "443"), ":443")
				return lab.Same(fmt.Sprint("enough of ", open, " connections"), open > c.ready, true)
			})

			browser := cluster.Browser(edge)
			var asking sync.WaitGroup
			for range 80 {
				asking.Go(func() {
					if body, err := browser.Fetch(notesURL); err != nil || body != "one" {
						t.Errorf("got %q, %v", body, err)
					}
				})
			}
			asking.Wait()
		})
	}
}
