package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// follow gives the commands under a heading of the manual, and answers yes. A command that begins like a key of
// byHand needs SSH or the package, and that function stands in for it.
func (f *fleet) follow(t *testing.T, heading string, byHand map[string]func()) (output string) {
	t.Helper()
	manual, err := os.ReadFile(filepath.Join(lab.Root(t), "docs", "guides", "back-up-and-recover.md"))
	lab.Check(t, err)
	block := regexp.MustCompile("(?s)### " + heading + "\n.*?```sh\n(.*?)```").FindSubmatch(manual)
	for line := range strings.Lines(string(block[1])) {
		command, _, _ := strings.Cut(line, "#")
		done := false
		for start, do := range byHand {
			if strings.HasPrefix(command, start) {
				do()
				done = true
			}
		}
		if words := strings.Fields(command); !done {
			lab.Equal(t, "the program of "+line, words[0], "mcp")
			result := f.feed(t, "y\n", words[1:]...)
			output += result.OK() + "\n" + result.Stderr
		}
	}
	return output
}

// dataFleet has the SQLite app on a node, and some rows in it.
func dataFleet(t *testing.T, node string, parts ...string) *fleet {
	lab.Slow(t)
	l := lab.Local(t)
	f := newFleet(l, l.Machine(node), lab.NodeOptions{})
	f.Deploy(sqlNotes(t, parts...)).OK()
	f.addRows(t)
	return f
}

func sqlNotes(t *testing.T, parts ...string) string {
	return service("notes", append(parts, sqlProcess(t), publicRoute("notes.example.com"))...)
}

// addRows returns how many there are then.
func (f *fleet) addRows(t *testing.T) int64 {
	t.Helper()
	for range 3 {
		lab.Await(t, func() error {
			_, err := lab.Body(f.public.Post(notesURL+"/add", "", noise(1)))
			return err
		})
	}
	return rows(t, f.public)
}

func (f *fleet) awaitRows(n int64) { f.public.Await(notesURL, fmt.Sprint("ok ", n)) }

// when does something, once, as soon as the master sends a node a message that has every part. The result waits for that.
func (f *fleet) when(t *testing.T, do func(), parts ...string) (await func()) {
	admin, done := f.admin(t), make(chan struct{})
	once := sync.OnceFunc(func() { do(); close(done) })
	_, err := admin.Subscribe("mcp.node.>", func(m *nats.Msg) {
		if lab.Has(m.Subject+string(m.Data), parts...) == nil {
			once()
		}
	})
	lab.Check(t, errors.Join(err, admin.Flush()))
	return func() {
		t.Helper()
		select {
		case <-done:
		case <-time.After(lab.Patience):
			t.Fatalf("the master never sent %q", parts)
		}
	}
}

func (f *fleet) replaceMaster(backup string) {
	f.Master.Kill()
	f.Master = f.Restore(f.lab.Machine("new"), backup)
	f.Master.Start()
}

func TestTheHomeServersDiskDied(t *testing.T) {
	t.Parallel()
	f := dataFleet(t, "home", `node = "home"`, `snapshot.retain = 2`)
	f.Must("snapshot", "notes")
	saved := rows(t, f.public)
	f.addRows(t)
	f.worker.Wipe()

	output := f.follow(t, "The home server's disk died", map[string]func(){"mcp node add home --ssh": func() {
		f.worker = f.Join(f.worker.Machine, lab.NodeOptions{})
		f.Deploy(sqlNotes(t, `node = "home"`)).Fails(1, "the data of notes is missing on home", "mcp restore notes")
		f.Run("snapshot", "notes").Fails(1, "is missing")
		lab.Contains(t, f.Run("status").Stderr, "No service is running.")
		lab.Equal(t, "what runs", f.worker.Files("processes/notes"), "[]")
	}})
	lab.Contains(t, output, "data: the data of notes is missing on home", "restore: ok")
	f.awaitRows(saved)
	f.awaitCalm(t)
}

func TestStartingAfreshKeepsTheOldSnapshots(t *testing.T) {
	t.Parallel()
	f := dataFleet(t, "home", `snapshot.retain = 1`)
	f.Must("snapshot", "notes")
	old, saved := f.snapshots()[0], rows(t, f.public)
	f.Run("start", "notes", "--fresh").Fails(1, "is not missing")

	lab.Check(t, os.RemoveAll(filepath.Join(f.worker.Dir, "volumes/notes/data")))
	f.Run("snapshot", "notes").Fails(1, "the volume data is gone")
	f.worker.KillInstances()
	f.awaitStatus(t, "data: the data of notes is missing on home: the volume data is gone")
	f.Run("push", f.CA, "notes", "file").Fails(1, "is missing")
	lab.Equal(t, "the volumes", f.worker.Files("volumes/notes"), "[_stage]")

	f.Must("start", "notes", "--fresh")
	f.awaitRows(0)
	f.Must("snapshot", "notes")
	f.Must("snapshot", "notes")
	lab.Equal(t, "the snapshots", len(f.snapshots()), 2)
	f.Must("restore", "notes", "--snapshot", old.ID)
	f.awaitRows(saved)
	lab.Contains(t, f.Must("events"), "data.missing")
}

func TestABackupFromBeforeAMigration(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"its node is away", "undeployed", "taken during it"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			f := dataFleet(t, "rift")
			other := f.Join(f.lab.Machine("other"), lab.NodeOptions{})
			var backup string
			if how == "taken during it" {
				backup = f.backUpWhileMigrating(t, other)
			} else {
				backup = f.Backup(f.Master)
				f.Must("migrate", "notes", "--to", "other")
			}
			written := f.addRows(t)

			switch how {
			case "its node is away":
				other.Kill()
				other.KillInstances()
				f.replaceMaster(backup)
				f.awaitStatus(t, "notes waits for other, which has its newest data")
				f.Deploy(sqlNotes(t)).Fails(1, "its data is on other")
				other.Start()
			case "undeployed":
				f.Must("undeploy", "notes")
				f.replaceMaster(backup)
			default:
				f.replaceMaster(backup)
			}
			f.AwaitNode("rift", subjects.NodeHealthy)
			f.AwaitNode("other", subjects.NodeHealthy)
			lab.Contains(t, f.Deploy(sqlNotes(t)).OK(), "placed on other")
			f.awaitRows(written)
			f.awaitCalm(t)
			lab.Lacks(t, since(f.worker.Log(), "notes was removed"), "notes/web started")
			f.Must("snapshot", "notes")
		})
	}
}

func since(text, mark string) string { return text[max(strings.Index(text, mark), 0):] }

// backUpWhileMigrating keeps the target frozen meanwhile, so that the backup has the service halted.
func (f *fleet) backUpWhileMigrating(t *testing.T, to *lab.Node) (backup string) {
	halted := f.when(t, func() { to.Signal(syscall.SIGSTOP) }, ".service.undeploy")
	migration := f.lab.Outside.StartCommand("migrate", f.Command("migrate", "notes", "--to", to.Name))
	halted()
	backup = f.Backup(f.Master)
	to.Signal(syscall.SIGCONT)
	if migration.Wait() != 0 { // the freeze outlasted its patience
		lab.Await(t, func() error { return f.Run("migrate", "notes", "--to", to.Name, "--force").Err() })
	}
	return backup
}

func TestNothingReachesTheTargetBeforeTheCommit(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"a component fails there", "the master dies", "the target dies"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			lab.Slow(t)
			f := localFleet(t)
			// The second component never becomes ready on the other node.
			side := fmt.Sprintf("[[components]]\nname = \"side\"\nexec = [\"/bin/sleep\", \"999\"]\n"+
				"health = { cmd = [\"/bin/sh\", \"-c\", \"pwd -P | grep -q %s\"], start_timeout = \"5s\" }", f.worker.Dir)
			f.Deploy(service("notes", sqlProcess(t), publicRoute("notes.example.com"), side)).OK()
			other := f.Join(f.lab.Machine("other"), lab.NodeOptions{})
			written := f.addRows(t)

			migration := f.lab.Outside.StartCommand("migrate", f.Command("migrate", "notes", "--to", "other"))
			other.Await("notes/side started")
			inside := f.Browser(other)
			inside.Timeout = 500 * time.Millisecond
			switch fault {
			case "the master dies":
				f.Master.Kill()
				f.Master.Start()
			case "the target dies":
				other.Wipe()
			}
			lab.Await(t, func() error {
				if row, err := lab.Body(inside.Post("https://notes.svc.mcp.internal/add", "", noise(1))); err == nil {
					t.Fatalf("the target took the row %s", row)
				}
				if fault != "the target dies" && len(other.Files("volumes/notes/data")) > 0 {
					return errors.New("the target still has its copy")
				}
				return lab.Same("the migration has ended", migration.Ended(), true)
			})
			lab.Equal(t, "the exit code", migration.Wait(), 1)
			f.awaitRows(written)
			lab.Equal(t, "the data's node", lab.JSON[subjects.ServiceStatus](f.Cluster, "status", "notes").DataNode, "rift")
		})
	}
}

func TestAMoveWentWrong(t *testing.T) {
	t.Parallel()
	f := dataFleet(t, "home")
	other := f.Join(f.lab.Machine("other"), lab.NodeOptions{})
	left := rows(t, f.public)
	f.Must("migrate", "notes", "--to", "other")
	f.addRows(t)
	other.Kill()
	other.KillInstances()
	f.awaitStatus(t, "notes waits for other", "mcp migrate notes --back")
	f.Run("purge", "notes", "--node", "home", "--yes").Fails(1, "may be the only one", "--force")
	f.Run("migrate", "notes", "--back").Fails(1, "not confirmed")

	lab.Contains(t, f.follow(t, "A move went wrong", nil), "goes back to the copy on home, and lacks all that it wrote elsewhere since")
	f.awaitRows(left)

	other.Start()
	f.awaitCalm(t)
	lab.Await(t, func() error { return lab.Same("what runs there", other.Files("processes/notes"), "[]") })
	f.Run("purge", "notes", "--node", "other", "--yes").Fails(1, "would delete: data on other (", "may exist nowhere else")
	f.Must("purge", "notes", "--node", "other", "--yes", "--force")
	f.awaitRows(left)
}

func TestTheVPSIsGone(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	vps := l.Machine("vps")
	f := &fleet{lab: l, Cluster: l.Cluster(vps)}
	join := func() {
		f.edge = f.Join(vps, lab.NodeOptions{Role: subjects.RoleMaster, Edge: true})
		f.public = f.Browser(f.edge)
	}
	join()
	f.worker = f.Join(l.Machine("home"), lab.NodeOptions{})
	f.Deploy(sqlNotes(t, `node = "home"`, `snapshot.retain = 2`)).OK()
	f.Must("snapshot", "notes")
	lost, backup := f.snapshots()[0], f.Backup(f.Master)
	older := f.addRows(t)
	f.Must("snapshot", "notes")
	newer := f.addRows(t)
	f.Must("snapshot", "notes")
	all, kept := f.snapshots(), t.TempDir()
	lab.Check(t, os.CopyFS(kept, os.DirFS(f.Master.Dir+"/snapshots")))
	lab.Check(t, os.Remove(filepath.Join(kept, "notes", all[0].ID+".json"))) // as the first release left it
	written := f.addRows(t)
	f.edge.Wipe()
	f.Master.Kill()
	lab.Check(t, os.RemoveAll(f.Master.Dir))

	output := f.follow(t, "The VPS is gone", map[string]func(){
		"sudo apt install":                      func() {},
		"sudo -u mcp-master mcp-master restore": func() { f.Master = f.Restore(vps, backup) },
		"sudo -u mcp-master cp":                 func() { lab.Check(t, os.CopyFS(f.Master.Dir+"/snapshots", os.DirFS(kept))) },
		"sudo systemctl":                        func() { f.Master.Start() },
		"ssh ":                                  func() { f.Profile, f.CA = f.Master.Dir+"/admin/mcp.toml", f.Master.Dir+"/ca.pem" },
		"mcp node add vps --ssh":                join,
	})
	lab.Contains(t, output, "the snapshot "+lost.ID+" of notes is missing")
	f.awaitRows(written)
	f.AwaitNode("home", subjects.NodeHealthy)
	f.Run("restore", "notes", "--snapshot", lost.ID).Fails(1, "is missing")
	f.Must("restore", "notes")
	f.awaitRows(newer)
	f.Must("restore", "notes", "--snapshot", all[0].ID)
	f.awaitRows(older)
}

func TestDataOfTheFirstReleaseTakesAnIdentityWhereItLies(t *testing.T) {
	t.Parallel()
	f := mixedFleet(t, lab.Released, lab.Released, lab.Released)
	f.Deploy(sqlNotes(t)).OK()
	f.Must("snapshot", "notes")
	written := f.addRows(t)
	switchTo(f.Master, lab.Current)
	other := f.Join(f.lab.Machine("other"), lab.NodeOptions{})
	f.Must("migrate", "notes", "--to", "other")
	f.Must("migrate", "notes", "--to", "rift", "--force")
	lab.Contains(t, other.Machine.Must("cat", other.Dir+"/data/notes.json"), `"node": "rift"`)

	started := lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0].Started
	switchTo(&f.worker.Daemon, lab.Current)
	lab.Await(t, func() error {
		return lab.Has(f.worker.Machine.Run("cat", f.worker.Dir+"/data/notes.json").Stdout, `"epoch"`)
	})
	f.awaitRows(written)
	lab.Equal(t, "the start", lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0].Started, started)
	f.Must("restore", "notes")
	f.awaitRows(0)
}

func TestASecretThatAServiceRejectsIsUndone(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	f.feed(t, "good", "secret", "set", "key").OK()
	f.Deploy(service("notes", process(t, "web", "one"), `secrets = ["KEY=key"]`, publicRoute("notes.example.com"))).OK()
	f.Deploy(service("picky", process(t, "web", "one"), `secrets = ["EXIT=key"]`, internalRoute)).OK() // a number makes it exit
	works := func() {
		t.Helper()
		f.public.Await(notesURL+"/env/KEY", "good")
		f.Must("restart", "picky")
	}
	f.feed(t, "3", "secret", "set", "key").Fails(1, "notes: ok", "picky: FAILED", "key has its old value again")
	works()

	master := f.Master.Process
	killed := f.when(t, func() { master.Signal(syscall.SIGKILL) }, ".service.deploy", `"picky"`)
	f.feed(t, "4", "secret", "set", "key")
	killed()
	master.Wait()
	f.Master.Start()
	f.Master.Await("secret.undone")
	works()
}
