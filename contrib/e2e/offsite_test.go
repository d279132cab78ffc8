package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

const offsite = `snapshot.repository = "offsite"`

func (f *fleet) repository() subjects.Repository {
	return lab.JSON[[]subjects.Repository](f.Cluster, "repository", "list")[0]
}

// awaitMasterBackup waits for one that has all that was done before.
func (f *fleet) awaitMasterBackup(t *testing.T) {
	t.Helper()
	f.feed(t, time.Now().String(), "secret", "set", "marker").OK()
	changed := lab.JSON[[]subjects.Secret](f.Cluster, "secret", "list")
	since := changed[slices.IndexFunc(changed, func(s subjects.Secret) bool { return s.Name == "marker" })].Updated
	lab.Await(t, func() error {
		taken := f.repository().MasterBackup
		return lab.Same("that the master is backed up", taken != nil && taken.After(since), true)
	})
}

// overhear collects all that is said on the bus.
func (f *fleet) overhear(t *testing.T) (heard func() string) {
	var mu sync.Mutex
	var all strings.Builder
	admin := f.admin(t)
	_, err := admin.Subscribe("mcp.>", func(m *nats.Msg) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(&all, m.Subject, string(m.Data))
	})
	lab.Check(t, errors.Join(err, admin.Flush()))
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return all.String()
	}
}

func TestEveryMachineIsGone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	repository := l.Machine("cloud").S3Repository()
	vps, home := l.Machine("vps"), l.BehindNAT("home")
	f := &fleet{lab: l, Cluster: l.Init(vps)}
	token := vps.Write("mcns-token", "a token")
	lab.Edit(t, f.Master.Config, "[server]", fmt.Sprintf("[mcns]\ntoken_path = %q\n[server]", token))
	f.Master.Start()
	joinEdge := func() {
		f.edge = f.Join(vps, lab.NodeOptions{Role: subjects.RoleMaster, Edge: true, Flags: []string{"--allow-exec"}})
		f.public = f.Browser(f.edge)
	}
	joinEdge()
	f.worker = f.Join(home, lab.NodeOptions{NoAddress: true, Engine: home.Engine(lab.Podman)})
	heard := f.overhear(t)
	lab.Contains(t, f.AddRepository(repository).OK(), "master: ok (made s3:", "home: ok", "vps: ok")

	f.Must("image", "push", "localhost/app:v1", "--archive", l.Archive("one", runtime.GOARCH))
	f.feed(t, "hunter2hunter2", "secret", "set", "key").OK()
	f.Deploy(service("notes", `node = "home"`, offsite, container("web", "localhost/app:v1"), `secrets = ["KEY=key"]`,
		`volumes = ["data:/data"]`, publicRoute("notes.example.com"))).OK()
	f.Deploy(service("site", process(t, "web", "site"), publicRoute("site.example.com"))).OK()
	f.shell("echo saved > /data/f; chown 999:998 /data /data/f; chmod 750 /data")
	files := func() string { return f.shell("cat /data/f; stat -c '%n %u:%g %a' /data /data/f") }
	saved := files()
	f.awaitMasterBackup(t)
	f.Must("snapshot", "notes") // which is newer than the backup
	lab.Lacks(t, heard()+f.Master.Log()+f.worker.Log(), append(repository.Secrets, repository.NodePassword())...)
	onNode := home.Must("sh", "-c", "cat "+f.worker.Dir+"/secrets/notes/repository*")
	lab.Contains(t, onNode, repository.NodePassword())
	lab.Lacks(t, onNode, lab.RepositoryPassword)
	vps.Run(slices.Concat([]string{"mcp-master", "restore", "--repository", repository.URL, "--dir", "stolen"}, repository.Flags,
		[]string{"--password-file", vps.Write("node-password", repository.NodePassword())})...).Fails(1, "does not open")
	lab.Equal(t, "the secrets on a node that needs none", f.edge.Files("secrets"), "[]")

	vps.PowerCut()
	home.PowerCut()
	lab.Check(t, errors.Join(os.RemoveAll(f.Master.Dir), os.RemoveAll(f.edge.Dir), os.Remove(token)))
	vps.Boot()
	output := f.follow(t, "Every machine is gone", map[string]func(){
		"sudo apt install":                      func() {},
		"sudo install":                          func() {},
		"sudo -u mcp-master mcp-master restore": func() { f.Master = f.Restore(vps, "--repository="+repository.URL, repository.Flags...) },
		"sudo systemctl":                        func() { f.Master.Start() },
		"ssh ":                                  func() { f.Profile, f.CA = f.Master.Dir+"/admin/mcp.toml", f.Master.Dir+"/ca.pem" },
		"mcp node add vps --ssh":                joinEdge,
		"mcp node add home --ssh": func() { // with another engine, and another restic
			fresh := l.BehindNAT("fresh")
			f.worker = f.Join(fresh, lab.NodeOptions{Name: "home", NoAddress: true, Engine: fresh.Engine(lab.Docker),
				Env: []string{"PATH=" + lab.CurrentResticPath(t)}})
		},
	})
	lab.Contains(t, output, "the data of notes is missing on home", "restore: ok")
	f.public.Await(notesURL+"/env/KEY", "hunter2hunter2")
	f.public.Await("https://site.example.com", "site")
	lab.Equal(t, "the files", files(), saved)
	lab.Equal(t, "a file that the configuration names", vps.Must("sh", "-c", "cat "+f.Master.Dir+"/files/*token*"), "a token")
	f.Must("snapshot", "notes")
	f.awaitCalm(t)
}

func TestOffsiteSnapshotsUnderWrites(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	repository, rift := l.Machine("box").SFTPRepository().Init(), l.Machine("rift")
	f := newFleet(l, rift, lab.NodeOptions{Engine: rift.Engine(lab.Podman)}, "MCP_MASTER_METRICS_LISTEN=:9100")
	definition := service("notes", offsite, sqlContainer(t, l), publicRoute("notes.example.com"))
	f.Deploy(definition).Fails(1, "there is no repository offsite", "mcp repository add offsite")
	lab.Contains(t, f.AddRepository(repository).OK(), "master: ok (opened sftp:", "rift: ok")
	f.Deploy(definition).OK()
	lab.Contains(t, f.Must("status"), "none yet, in offsite")
	f.shell("mkdir -p /data/docs/old; echo kept > /data/docs/old/letter; ln -s old/letter /data/docs/link")

	w := startWriter(t, f.public)
	f.Must("snapshot", "notes")
	before := w.last.Load()
	lab.Contains(t, f.Must("snapshot", "notes"), "in offsite", "the pause took")
	after := w.last.Load()
	w.await()
	w.stop()
	lab.Equal(t, "the writes that failed", w.failures.Load(), 0)
	lab.Contains(t, f.Must("snapshot", "list"), "offsite:"+f.snapshots()[1].ResticID[:8])

	f.shell("rm -r /data/docs")
	started, out := lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0].ID, t.TempDir()
	f.Must("restore", "notes", "--path", "/data/docs", "--output", out)
	f.Must("restore", "notes", "--path", "docs/old/letter", "--output", out)
	f.Run("restore", "notes", "--path", "/data/docs", "--output", out).Fails(1, "is there already")
	f.Run("restore", "notes", "--path", "/data/absent", "--output", out).Fails(1, "has no /data/absent")
	lab.Equal(t, "the files", l.Outside.Must("cat", out+"/docs/link", out+"/letter"), "kept\nkept")
	lab.Equal(t, "the instance", lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0].ID, started)

	manual, err := os.ReadFile(filepath.Join(lab.Root(t), "docs", "reference", "backups.md"))
	lab.Check(t, err)
	stock := repository.Command("sh", "-ec", string(regexp.MustCompile(`(?m)^restic restore .*`).Find(manual))+"\ncat notes/data/docs/link")
	stock.Dir = t.TempDir()
	f.awaitStatus(t, "in offsite; verified")
	lab.Contains(t, lab.Run(t, stock).OK(), "kept")
	lab.Contains(t, f.Run("doctor").Stdout, "notes: off-site copy from", ", verified")
	metrics := f.Master.Machine.Must("busybox", "wget", "-qO-", "http://127.0.0.1:9100/metrics")
	lab.Contains(t, metrics, `mcp_service_offsite_timestamp_seconds{service="notes"} 1.`, `mcp_service_offsite_verified_timestamp_seconds{service="notes"} 1.`)

	other := l.Machine("other")
	f.Join(other, lab.NodeOptions{Engine: other.Engine(lab.Podman)})
	rift.PowerCut()
	f.AwaitNode("rift", subjects.NodeUnhealthy)
	f.Must("migrate", "notes", "--to", "other", "--source-is-dead", "--yes")
	if n := rows(t, f.public); n < before || n > after+1 {
		t.Errorf("the snapshot has %d rows, and was taken between %d and %d", n, before, after)
	}
}

func TestTheScheduleNeedsNoMasterAndKeepTouchesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f, repository := localFleet(t, "PATH="+lab.CurrentResticPath(t)), lab.PathRepository(t).Init()
	for _, tags := range []string{"mine", "cluster=other,service=notes,id=20200101-000000-000,revision=1,epoch=1"} {
		repository.Restic("backup", "--tag", tags, f.CA).OK()
	}
	f.AddRepository(repository).OK()
	define := func(name string, keys ...string) string {
		return service(name, append(keys, offsite, process(t, "web", "one"), `volumes = ["data:data"]`)...)
	}
	f.Deploy(define("wiki")).OK()
	f.Must("snapshot", "wiki")
	f.Deploy(define("notes", `snapshot.schedule = "@every 3s"`, `snapshot.keep = { last = 2 }`)).OK()

	f.Master.Kill()
	f.worker.Restart()
	lab.Await(t, func() error {
		return lab.Same("three snapshots", strings.Count(f.worker.Log(), "a snapshot of notes was taken") >= 3, true)
	})
	f.Master.Start()
	f.AwaitNode("rift", subjects.NodeHealthy)
	f.Deploy(define("notes", `snapshot.keep = { last = 2 }`)).OK()
	f.Master.Await("snapshot.forgotten", "repository.pruned")
	lab.Await(t, func() error {
		listed := repository.Restic("snapshots").Stdout
		return lab.Same("those of notes, wiki and a person", []int{strings.Count(listed, "service=notes"), strings.Count(listed, "service=wiki"),
			strings.Count(listed, "mine")}, "[3 1 1]")
	})
	lab.Contains(t, f.Must("repository", "check", "offsite", "--read-all"), "check: ok")

	f.Run("repository", "remove", "offsite").Fails(1, "is used by notes, wiki")
	f.Must("undeploy", "wiki")
	lab.Contains(t, f.Must("purge", "wiki", "--yes"), "kept: 1 snapshots on a repository")
	f.Deploy(service("notes", process(t, "web", "one"), `volumes = ["data:data"]`)).OK()
	f.worker.Machine.Must("sh", "-ec", `cd "$0"; mkdir b; echo linked > a; ln a b/one; ln a b/two`, f.worker.Dir+"/volumes/notes/data")
	f.Must("snapshot", "notes")
	lab.Contains(t, f.Must("snapshot", "list", "notes"), "offsite:", ".tar.zst")
	lab.Contains(t, f.Must("restore", "notes", "--path", "b"), "Wrote b (files: 2")
	lab.Equal(t, "files whose first name is outside the path", f.lab.Outside.Must("cat", "b/one", "b/two"), "linked\nlinked")
	lab.Equal(t, "the secrets on the node", f.worker.Files("secrets/notes"), "[]")
	f.Must("restore", "notes", "--snapshot", f.snapshots()[0].ID)
	f.Must("repository", "remove", "offsite")
	lab.Equal(t, "the snapshots", len(f.snapshots()), 1)
	lab.Contains(t, repository.Restic("snapshots").OK(), "service=notes", "service=wiki")
}

func TestRepositoriesThatCannotBeUsed(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := &fleet{lab: l, Cluster: l.Cluster(l.Machine("hub"))}
	f.worker = f.Join(l.Machine("rift"), lab.NodeOptions{})
	f.Join(l.Machine("bare"), lab.NodeOptions{Env: []string{"PATH=/nowhere"}})
	box := l.Machine("box")
	repository := box.SFTPRepository().Init()
	add := append([]string{"repository", "add", "offsite", repository.URL}, repository.Flags...)
	f.Run(append(add, "--password-file", f.CA)...).Fails(1, "wrong password", "nothing was stored")
	lab.Contains(t, f.AddRepository(repository).OK(), "bare: warning (its snapshots would fail: restic is not installed")
	lab.Contains(t, f.Run("repository", "add", "apart", "/srv/apart", repository.Flags[0], repository.Flags[1]).OK(),
		"rift: warning (its snapshots would fail: no repository was found")
	f.Must("repository", "remove", "apart")

	define := func(keys ...string) string {
		return service("notes", append(keys, offsite, process(t, "web", "one"), `volumes = ["data:data"]`, internalRoute)...)
	}
	f.Deploy(define(`node = "bare"`)).Fails(1, "bare, which lacks restic")
	f.Deploy(define()).OK()

	// A repository that cannot be listed is not taken for an empty one.
	box.Must("mv", repository.Dir+"/config", "config.aside")
	f.Run("restore", "notes").Fails(1, "no snapshot at all", "warning: the repository offsite: the master could not list its snapshots")
	box.Must("mv", "config.aside", repository.Dir+"/config")

	started := lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0].Started
	f.Must(append(add, "--env-file", box.Write("new.env", "TOKEN=a new token\n"))...)
	lab.Contains(t, f.worker.Machine.Must("sh", "-c", "cat "+f.worker.Dir+"/secrets/notes/*"), "TOKEN=a new token")
	lab.Equal(t, "the start, after new credentials", lab.JSON[[]subjects.Instance](f.Cluster, "ps")[0].Started, started)
	f.Must("snapshot", "notes")
	f.awaitStatus(t, "in offsite; verified")

	// It is full, and then out of reach.
	data := repository.Dir + "/data"
	box.Must("sh", "-ec", `cp -a "$0" aside; mount -t tmpfs -o size=2m tmpfs "$0"; cp -a aside/. "$0"`, data)
	f.Must("exec", "notes", "--", "/bin/sh", "-c", "head -c 4M /dev/urandom > data/large")
	f.Deploy(define(`snapshot.timeout = "10s"`)).OK()
	f.Run("snapshot", "notes").Fails(1, "snapshot: FAILED")
	box.Must("mount", "-o", "remount,size=64m", data) // it stays, since the master may have put a backup there
	box.Firewall(`chain in { type filter hook input priority 0; tcp dport 2200 drop; }`)
	f.Deploy(define(`snapshot.timeout = "2s"`, `snapshot.schedule = "@every 2s"`)).OK()
	f.worker.Await("no progress for 2s", "snapshot.overdue")
	f.awaitStatus(t, "the last snapshot of notes failed")
	f.Deploy(define()).OK()
	f.AwaitPS("notes/web rift running")
	box.Firewall("")
	f.Must("snapshot", "notes")

	box.Must("find", data, "-type", "f", "-size", "+1024k", "-exec", "dd", "if=/dev/zero", "of={}", "bs=1M", "count=1", "conv=notrunc", ";")
	f.Run("repository", "check", "offsite").Fails(1, "check: FAILED")
	f.awaitStatus(t, "repository: the repository offsite: its check failed")
	f.Run("restore", "notes").Fails(1, "is as it was")
	f.Run("doctor").Fails(1, "its check failed")
}

// A file that never holds still must be copied aside, and here its disk has no room for that.
func TestAReflinkTakesNoRoom(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lab.Need(t, "mkfs.btrfs")
	f := &fleet{lab: l, Cluster: l.Cluster(l.Machine("hub"))}
	f.worker = f.Join(l.Machine("rift"), lab.NodeOptions{})
	f.AddRepository(lab.PathRepository(t).Init()).OK()
	f.worker.Machine.Must("sh", "-ec", `mkdir -p "$0/shares" "$0/copies"; truncate -s 128M disk; mkfs.btrfs -q --mixed disk
		mount -o loop disk "$0/shares"; mount -t tmpfs -o size=128m tmpfs "$0/copies"
		for name in shares copies; do mkdir "$0/$name/data"; yes | head -c 70M > "$0/$name/data/big"; done`, f.worker.Dir+"/volumes")
	for _, name := range []string{"shares", "copies"} {
		f.Deploy(service(name, offsite, "[[components]]", `name = "writer"`, `volumes = ["data:data"]`,
			`exec = ["/bin/sh", "-c", "for i in $(seq 10000); do echo >> data/big; sleep 0.05; done"]`)).OK()
	}
	f.Must("snapshot", "shares")
	f.Run("snapshot", "copies").Fails(1, "no room for a copy of 70 MiB")
}
