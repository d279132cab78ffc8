package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestMasterKilledAtEachStepConverges(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	nodes := []*lab.Node{f.worker, f.Join(f.lab.Machine("other"), lab.NodeOptions{})}
	definition := func(i int) string { // each moves the service, and gives it another name
		return service("notes", `node = "`+nodes[i%2].Name+`"`, process(t, "web", fmt.Sprint("v", i), "DELAY=100ms"), publicRoute(fmt.Sprintf("v%d.example.com", i)))
	}
	f.Deploy(definition(0)).OK()
	for i, step := range []string{"mcp.event.master.deploy.started", "mcp.node.*.service.deploy", "mcp.event.*.instance.started", "mcp.event.*.service.ready",
		"mcp.node.svc.edge.setup", "mcp.rpc.svc.cert.sign", "mcp.node.svc.edge.remove", "mcp.node.*.service.undeploy"} {
		admin, master, began := f.admin(t), f.Master.Process, time.Now()
		_, err := admin.Subscribe(step, func(msg *nats.Msg) {
			// A node may only now be sending an event that the last master did not live to store.
			if e := (struct{ Time time.Time }{began}); json.Unmarshal(msg.Data, &e) != nil || !e.Time.Before(began) {
				master.Signal(syscall.SIGKILL)
			}
		})
		lab.Check(t, errors.Join(err, admin.Flush()))
		f.Deploy(definition(i + 1))
		master.Wait()
		f.Master.Start()
		f.public.Await(fmt.Sprintf("https://v%d.example.com", i+1), fmt.Sprint("v", i+1))
		f.awaitCalm(t)
		lab.Await(t, func() error {
			return lab.Same("what is left after "+step, []any{nodes[i%2].Files("processes"), nodes[(i+1)%2].Files("processes/notes")[1:], f.edge.Files("certs")},
				fmt.Sprintf("[[] [] [v%d.example.com.pem]]", i+1))
		})
	}
}

func TestFleetCatchesUpAfterTheMasterWasAway(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	rift := l.Machine("rift")
	f := newFleet(l, rift, lab.NodeOptions{Engine: rift.Engine(lab.Podman), Flags: []string{"--allow-exec"}})
	f.Deploy(service("notes", container("web", l.Push("app:v1", "one")), publicRoute("notes.example.com"))).OK()
	named := func(i int) string { return fmt.Sprint("s", i) }
	deploy := func(i int) {
		f.Deploy(service(named(i), process(t, "web", named(i)), publicRoute(named(i)+".example.com"))).OK()
	}
	deploy(0)
	for i, away := range []time.Duration{5 * time.Second, 2 * time.Minute} {
		load := startLoad(t, f.Cluster, f.edge, time.Second)
		f.Master.Kill()
		time.Sleep(5 * time.Second)
		load.finish()
		time.Sleep(away - 5*time.Second)
		f.Master.Start()
		f.awaitCalm(t)
		deploy(i + 1)
		f.Must("undeploy", named(i))
		lab.Equal(t, "the reply", f.public.Must("https://"+named(i+1)+".example.com"), named(i+1))
		f.public.Refused("https://" + named(i) + ".example.com")
		lab.Await(t, func() error {
			zone, err := f.public.Fetch(notesURL + "/file?path=/etc/hosts")
			has := func(i int) bool { return strings.Contains(zone, named(i)+".svc.") }
			return cmp.Or(err, lab.Same("the node's zone having the old and the new", []bool{has(i), has(i + 1)}, "[false true]"))
		})
	}
}

func TestRestoreOnANewMachine(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	hub := l.Machine("hub")
	c := l.Init(hub)
	empty := hub.Write("empty.backup", "")
	lab.Check(t, os.Rename(c.Backup(c.Master), empty))
	c.Master.Start()
	f := &fleet{lab: l, Cluster: c, worker: c.Join(l.Machine("rift"), lab.NodeOptions{}), edge: c.Join(l.Machine("svc"), lab.NodeOptions{Role: subjects.RoleEdge})}
	f.public = f.Browser(f.edge)
	f.Deploy(notes(t, "one")).OK()
	run, passphrase := f.public.Must(notesURL+"/run"), hub.Write("passphrase", "correct horse\r\n")
	backup := f.Backup(f.Master, "--passphrase-file", passphrase)
	f.Master.Kill()

	restore := func(args ...string) lab.Result { return hub.Run(append([]string{"mcp-master", "restore"}, args...)...) }
	restore(backup, "--dir", "refused").Fails(2, "it is encrypted")
	restore(backup, "--dir", f.Master.Dir).Fails(1, "is not empty")
	whole, err := os.ReadFile(empty)
	lab.Check(t, err)
	restore(hub.Write("cut", string(whole[:len(whole)-4])), "--dir", "refused").Fails(2, "not a whole backup")
	lab.Equal(t, "what a refusal leaves", hub.Must("ls", "-A", "refused"), "")

	f.Master = f.Restore(l.Machine("new"), backup, "--passphrase-file", passphrase)
	f.Master.Start()
	f.awaitCalm(t)
	lab.Contains(t, f.Must("status", "notes"), "deploy.succeeded")
	lab.Equal(t, "the run", f.public.Must(notesURL+"/run"), run)
	lab.Contains(t, f.Deploy(notes(t, "two")).OK(), "revision 2")

	// A store from before any node had joined lets them back in, and removes nothing.
	run = f.public.Must(notesURL + "/run")
	f.Master.Kill()
	f.Master = f.Restore(l.Machine("newer"), empty)
	f.Master.Start()
	f.awaitStatus(t, "notes is held on rift", "the route notes.example.com is held on svc")
	f.Must("adopt", "notes")
	f.awaitCalm(t)
	lab.Equal(t, "the run", f.public.Must(notesURL+"/run"), run)
}

func TestThreeMasters(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t, quickAlerts)
	f.Deploy(notes(t, "v1")).OK()
	viewer := f.Must("user", "add", "gone")
	f.Must("user", "remove", "gone")
	load := startLoad(t, f.Cluster, f.edge, 0)
	masters := f.Grow(f.lab.Machine("second"), f.lab.Machine("third"), f.worker, f.edge)
	f.awaitCalm(t)
	revision := 1
	deploy := func() {
		t.Helper()
		definition := notes(t, fmt.Sprint("v", revision+1))
		lab.Await(t, func() error { return f.Deploy(definition).Err() })
		revision++
	}
	kept := func() {
		t.Helper()
		lab.Await(t, func() error { return lab.Has(f.Run("show", "notes").Stdout, fmt.Sprint("VERSION=v", revision, "'")) })
	}
	deploy()

	leader := f.AwaitMasters()
	masters[leader].Kill()
	killed := time.Now()
	kept()
	deploy()
	t.Logf("deployed again %v after the leader's end", time.Since(killed).Round(100*time.Millisecond))
	f.awaitAlerts(t, fmt.Sprint("master-down master ", leader+1))
	lab.Await(t, func() error {
		out := f.Run("doctor").Stdout
		return cmp.Or(lab.Has(out, fmt.Sprintf("bus: FAILED (master %d is ", leader+1)), lab.Has(out, "store: FAILED (KV_"))
	})

	// A new machine takes the dead one's number, and the fleet learns its address.
	others := slices.Delete(slices.Clone(masters), leader, leader+1)
	masters[leader] = f.JoinMaster(f.lab.Machine("fourth"), leader+1, f.Backup(others[0]), others[0].Machine, others[1].Machine)
	masters[leader].Start()
	f.AwaitMasters()
	lab.Await(t, func() error { return lab.Has(f.Must("master", "list"), masters[leader].Machine.IP+":") })

	// A leader that wakes up after it was replaced overwrites nothing.
	frozen := masters[f.AwaitMasters()]
	frozen.Signal(sigstop)
	deploy()
	frozen.Signal(sigcont)
	f.AwaitMasters()
	kept()

	others[0].Kill()
	deploy()
	f.Join(f.lab.Machine("late"), lab.NodeOptions{})
	lab.Edit(t, viewer, f.Master.Machine.IP, masters[leader].Machine.IP)
	f.Run("--config", viewer, "ps").Fails(1, "does not accept these credentials")
	load.finish()
	lab.Equal(t, "the reply", f.public.Must(notesURL), fmt.Sprint("v", revision))
	lab.Equal(t, "the first revision", lab.JSON[[]subjects.Revision](f.Cluster, "history", "notes")[0].Revision, 1)
}

func TestThreeMastersKilledTogetherKeepEverything(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	f.Deploy(notes(t, "v1")).OK()
	f.Must("user", "add", "kept")
	history := f.Must("events", "--json")
	masters := f.Grow(f.lab.Machine("m2"), f.lab.Machine("m3"), f.worker, f.edge)
	// First the two that have only what was copied to them return, and then all.
	for i, returning := range [][]*lab.Daemon{masters[1:], masters} {
		for _, d := range masters {
			d.Kill()
		}
		for _, d := range returning {
			d.Start()
		}
		f.awaitCalm(t)
		lab.Contains(t, f.Must("user", "list"), "kept")
		lab.Contains(t, f.Must("events", "--json"), history)
		lab.Contains(t, f.Deploy(notes(t, fmt.Sprint("v", i+2))).OK(), fmt.Sprint("revision ", i+2))
	}
	f.AwaitMasters()

	backup := f.Backup(masters[1])
	for _, d := range masters {
		d.Kill()
	}
	f.Master = f.Restore(masters[1].Machine, backup)
	f.Master.Start()
	f.awaitCalm(t)
	lab.Contains(t, f.Must("events", "--json"), history)
	lab.Contains(t, f.Deploy(notes(t, "v4")).OK(), "revision 4")
}
