package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func (f *fleet) snapshots() []subjects.Snapshot {
	return lab.JSON[[]subjects.Snapshot](f.Cluster, "snapshot", "list")
}

func TestSnapshotUnderWritesRestoresASoundDatabase(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.Deploy(service("notes", sqlContainer(t, f.lab), publicRoute("notes.example.com"))).OK()
		lab.Contains(t, f.Must("status"), "Data with no snapshot: notes")
		w := startWriter(t, f.public)
		before := w.last.Load()
		f.Must("snapshot", "notes")
		after := w.last.Load()
		w.await()
		w.stop()
		lab.Equal(t, "failures", w.failures.Load(), 0)
		lab.Lacks(t, f.Must("status"), "no snapshot")

		s := f.snapshots()[0]
		lab.Contains(t, lab.Run(t, exec.CommandContext(t.Context(), "tar", "-tf", s.Path)).OK(), "data/db\n")
		lab.Contains(t, lab.Run(t, exec.CommandContext(t.Context(), "sha256sum", s.Path)).OK(), s.SHA256)

		f.Must("restore", "notes")
		restored := rows(t, f.public)
		if restored < before || restored > after+1 {
			t.Errorf("the snapshot has %d rows, and was taken between rows %d and %d", restored, before, after)
		}

		lab.Check(t, os.Truncate(s.Path, s.Size/2))
		f.Run("restore", "notes").Fails(1)
		lab.Equal(t, "rows after a damaged snapshot", rows(t, f.public), restored)
	})
}

func TestOwnersAndModesSurviveARestoreElsewhere(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	f.Deploy(service("notes", container("web", f.lab.Push("app:v1", "one")), `volumes = ["data:/data"]`)).OK()
	f.Must("exec", "notes", "--", "sh", "-c", "cd /data; mkdir d; echo x > d/f; ln d/f hard; ln -s /etc/passwd link; busybox chown -hR 999:999 .; busybox chown 5:6 d/f; busybox chmod 2750 d; busybox chmod 700 .")
	describe := func() string {
		return f.Must("exec", "notes", "--", "sh", "-c", "cd /data; stat -c '%N %u:%g %a' . d d/f hard link; stat -c %Y d d/f; cat hard")
	}
	want := describe()
	lab.Contains(t, want, ". 999:999 700")
	f.Must("snapshot", "notes")
	other := f.lab.Machine("other")
	f.Join(other, lab.NodeOptions{Engine: other.Engine(lab.Docker)})
	f.worker.Machine.PowerCut()
	f.AwaitNode("rift", subjects.NodeUnhealthy)
	moved := f.Must("migrate", "notes", "--to", "other", "--source-is-dead", "--yes")
	lab.Equal(t, "the warnings in\n"+moved, strings.Count(moved, "rift is unreachable"), 1)
	lab.Equal(t, "the files", describe(), want)
}

func TestSnapshotKeysAreFollowed(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	deploy := func(keys ...string) {
		f.Deploy(service("notes", "[snapshot]", strings.Join(keys, "\n"), process(t, "web", "one"), `volumes = ["data:data", "cache:cache"]`)).OK()
	}
	shell := func(script string) string { return f.Must("exec", "notes", "--", "/bin/sh", "-c", script) }
	deploy(`method = "exec: /bin/sh -c 'echo dumped > data/dump'"`, `restore = "exec: /bin/cp data/dump data/loaded"`, `volumes = ["data"]`, `excludes = ["*.tmp"]`, "retain = 2")
	shell("echo old | tee data/kept data/a.tmp cache/c")
	for range 3 {
		f.Must("snapshot", "notes")
	}
	all := f.snapshots()
	files, _ := filepath.Glob(filepath.Dir(all[0].Path) + "/*.zst")
	lab.Equal(t, "snapshots and their files", []int{len(all), len(files)}, "[2 2]")
	lab.Lacks(t, lab.Run(t, exec.CommandContext(t.Context(), "tar", "-tf", all[1].Path)).OK(), "a.tmp", "cache")

	shell("echo new | tee data/kept data/a.tmp data/later cache/c")
	f.Must("restore", "notes", "--snapshot", all[0].ID)
	lab.Equal(t, "the files", shell("grep -r . data/ cache/ | sort"), "cache/c:new\ndata/a.tmp:new\ndata/dump:dumped\ndata/kept:old\ndata/loaded:dumped")

	// A restore that fails puts back what it replaced.
	deploy(`method = "stop"`, `restore = "exec: /bin/false"`)
	f.Must("snapshot", "notes")
	shell("echo newest > data/kept")
	f.Run("restore", "notes").Fails(1, "is as it was")
	lab.Equal(t, "the file", shell("cat data/kept"), "newest")

	deploy(`method = "exec: /bin/sleep 30"`, `timeout = "300ms"`)
	f.Run("snapshot", "notes").Fails(1, "300ms")
	lab.Contains(t, f.Must("status", "notes"), "snapshot.failed")
	deploy(`method = "none"`)
	f.Run("snapshot", "notes").Fails(1, "none")

	deploy(`interval = "1s"`)
	taken := len(f.snapshots())
	lab.Await(t, func() error { return lab.Same("two more were taken", len(f.snapshots()) >= taken+2, true) })
	f.worker.Kill()
	f.Master.Await("snapshot.overdue")
}

func TestScheduleDoesNotRepeatASnapshotThatItWaitedFor(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	f.Deploy(service("notes", `snapshot = { method = "exec: /bin/sleep 2", interval = "3s" }`, process(t, "web", "one"), `volumes = ["data:data"]`)).OK()
	asked := ""
	for range 4 { // one falls due during most of these
		asked += f.Must("snapshot", "notes")
	}
	all := f.snapshots()
	for i, s := range all[1:] {
		if gap := s.Time.Sub(all[i].Time); gap < 3*time.Second && !strings.Contains(asked, s.ID) {
			t.Errorf("the schedule took %s only %v after the one before", s.ID, gap)
		}
	}
}

func TestSnapshotCommandWaitsForItsComponent(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	slow := process(t, "web", "one", "DELAY=2s")
	f.Deploy(service("notes", `snapshot.method = "exec: /bin/true"`, slow, `volumes = ["data:data"]`, internalRoute)).OK()
	for range 2 { // a process is stopped for each
		f.Must("snapshot", "notes")
	}
	lab.Equal(t, "being ready again between them", strings.Count(f.worker.Log(), "notes/web is ready") >= 2, true)
}

func TestSnapshotThatWouldNotFitIsRefused(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{})
	dir := f.Master.Dir + "/snapshots"
	f.Master.Machine.Must("sh", "-ec", `mkdir -p "$0"; mount -t tmpfs -o size=140m tmpfs "$0"`, dir)
	f.Deploy(service("notes", process(t, "web", "one"), `volumes = ["data:data"]`)).OK()
	f.Must("snapshot", "notes")
	files := f.Master.Machine.Must("find", dir, "-type", "f")

	f.Must("exec", "notes", "--", "/bin/sh", "-c", "head -c 20M /dev/urandom > data/large")
	f.Run("snapshot", "notes").Fails(1, "the master has 139 MiB free", "needs 148")
	lab.Equal(t, "the files", f.Master.Machine.Must("find", dir, "-type", "f"), files)
	lab.Equal(t, "the snapshots", len(f.snapshots()), 1)
	f.Master.Await("snapshot.failed")
}

func TestSnapshotsAndImagesOutliveAnyOneOfThreeMasters(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := containerFleet(t, lab.Podman)
	f.Must("image", "push", "localhost/app:v1", "--archive", f.lab.Archive("one", runtime.GOARCH))
	masters := f.Grow(f.lab.Machine("m2"), f.lab.Machine("m3"), f.worker, f.edge)
	f.Deploy(service("notes", container("web", "localhost/app:v1"), `volumes = ["data:/data"]`)).OK()
	f.Must("exec", "notes", "--", "sh", "-c", "echo saved > /data/f")
	f.Must("snapshot", "notes")
	other := f.lab.Machine("other")
	f.Join(other, lab.NodeOptions{Engine: other.Engine(lab.Podman)})
	for _, m := range masters {
		lab.Await(t, func() error {
			layers, _ := filepath.Glob(m.Dir + "/layers/*.zst")
			return lab.Same("the layers on "+m.Machine.Name, len(layers), 2)
		})
	}

	masters[f.AwaitMasters()].Kill()
	f.worker.Machine.PowerCut()
	lab.Await(t, func() error {
		return lab.Has(f.Run("migrate", "notes", "--to", "other", "--source-is-dead", "--yes").Stdout, "now on other")
	})
	lab.Equal(t, "the file", f.Must("exec", "notes", "--", "cat", "/data/f"), "saved")
}

// A snapshot ends before what it stopped is up again. Here web comes a second after db.
func TestExecWaitsForWhatASnapshotStopped(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(service("notes", "[snapshot]", `method = "stop"`, process(t, "db", "one"), `volumes = ["data:data"]`, process(t, "web", "one"))).OK()
	f.Must("snapshot", "notes")
	lab.Equal(t, "the output", f.Must("exec", "notes/web", "--", "/bin/echo", "up"), "up")
}
