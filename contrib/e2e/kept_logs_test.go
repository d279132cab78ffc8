package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestLogsOutliveDeploys(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		image := f.lab.Push("app:v1", "one")
		revision := func(text string) string {
			return service("notes", scriptIn(image, "web", text, `secrets = ["KEY=key"]`, `stop_timeout = "1ms"`, `restart = "no"`))
		}
		f.Must("secret", "set", "key", "--file", f.lab.Outside.Write("key", "hunter2-first"))
		f.Deploy(revision("echo one $KEY; exec sleep 1000")).OK()
		follower := f.lab.Outside.StartCommand("logs", f.Command("logs", "notes", "-f"))
		follower.Await("one [secret]")

		f.Deploy(revision("echo two $KEY; exec sleep 1000")).OK()
		f.Must("secret", "set", "key", "--file", f.lab.Outside.Write("key", "hunter2-second"))
		f.Deploy(revision("echo three fails >&2; exit 3") + internalRoute + "\ncontainer_port = 80").Fails(1)
		f.Deploy(revision("echo four; exec sleep 1000")).OK()
		f.worker.Restart()
		f.AwaitNode("rift", subjects.NodeHealthy)
		follower.Await("four")
		f.Must("undeploy", "notes")
		lab.Equal(t, "the follower's exit", follower.Wait(), 0)

		all := f.Must("logs", "notes")
		lab.Equal(t, "the log", withoutRepeats(all), []string{"one [secret]", "two [secret]", "three fails", "four"})
		for _, text := range []string{"one [secret]", "two [secret]", "three fails", "four"} {
			lab.Equal(t, "how often the follower printed "+text, strings.Count(follower.Log(), text+"\n"), strings.Count(all+"\n", text+"\n"))
		}
		lab.Equal(t, "revision 2, before and after the new secret", f.Must("logs", "notes", "--revision", "2"), "two [secret]\ntwo [secret]")
		lab.Equal(t, "revision 3", withoutRepeats(f.Must("logs", "notes", "--revision", "3")), []string{"three fails"})
		lab.Equal(t, "the last match", f.Must("logs", "notes", "--grep", "(?i)^O|^TW", "-n", "1"), "two [secret]")
		lab.Equal(t, "a search for the old secret", f.Must("logs", "notes", "--grep", "hunter2"), "")
		lab.Equal(t, "up to an hour ago", f.Must("logs", "notes", "--until", "1h"), "")
		lab.Equal(t, "the last hour", f.Must("logs", "notes", "--since", "1h", "--until", "0s"), all)
		f.Run("logs", "notes", "--revision", "9").Fails(1, "no revision 9")
		f.Run("logs", "notes/db").Fails(1, `no component "db"`)
		f.Run("logs", "notes", "--grep", "(").Fails(2, "--grep", "missing closing )")
		f.Run("logs", "notes", "-f", "--until", "1h").Fails(2, "--until")

		f.Must("purge", "notes", "--yes")
		f.Deploy(revision("echo anew; exec sleep 1000")).OK()
		lab.Await(t, func() error { return lab.Same("the log after a purge", f.Must("logs", "notes"), "anew") })
	})
}

func withoutRepeats(log string) (lines []string) {
	for line := range strings.SplitSeq(log, "\n") {
		if len(lines) == 0 || line != lines[len(lines)-1] {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestLogsFollowAMove(t *testing.T) {
	t.Parallel()
	f := localFleet(t, quickProbe)
	f.Deploy(notes(t, "one")).OK()
	pi := f.Join(f.lab.Machine("pi"), lab.NodeOptions{})
	follower := f.lab.Outside.StartCommand("logs", f.Command("logs", "notes", "-f"))
	follower.Await("starting one")
	f.public.Must(notesURL + "/say?text=at-rift")

	f.Must("migrate", "notes", "--to", "pi")
	f.public.Must(notesURL + "/say?text=at-pi")
	follower.Await("web@pi | at-pi")
	log := f.Must("logs", "notes", "--grep", "^at-")
	lab.Equal(t, "the log of both nodes", log, "web@rift | at-rift\nweb@pi | at-pi")

	pi.Kill()
	pi.KillInstances()
	lab.Await(t, func() error { return lab.Same("the instances", f.PS(), []string{"notes/web rift running"}) })
	f.public.Await(notesURL, "one")
	f.public.Must(notesURL + "/say?text=healed")
	follower.Await("web@rift | healed")
	lab.Equal(t, "how often a line from before was printed", strings.Count(follower.Log(), "at-rift"), 1)
}

func TestKeptLogsAreBounded(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	config, err := os.ReadFile(f.worker.Config)
	lab.Check(t, err)
	lab.Check(t, os.WriteFile(f.worker.Config, append(config, "\n[service_logs]\nmax_size = '64KiB'\nmax_age = '1h'\n"...), 0o600))
	f.worker.Restart()
	f.AwaitNode("rift", subjects.NodeHealthy)

	f.Deploy(service("quiet", script("app", "echo hello; exec sleep 1000"))).OK()
	f.Must("undeploy", "quiet")
	for i := range 3 {
		f.Deploy(service("chatty", script("app", fmt.Sprintf("head -c 300000 /dev/urandom | base64; echo end %d; exec sleep 1000", i)))).OK()
		lab.Await(t, func() error { return lab.Has(f.Must("logs", "chatty", "-n", "1"), fmt.Sprint("end ", i)) })
	}
	f.Must("undeploy", "chatty")
	lab.Equal(t, "the ends that are left", f.Must("logs", "chatty", "--grep", "^end "), "end 2")
	lab.Equal(t, "the quiet log", f.Must("logs", "quiet"), "hello")
	kept, err := filepath.Glob(filepath.Join(filepath.Dir(f.worker.Config), "logs", "chatty", "*.gz"))
	lab.Equal(t, "the files", []any{len(kept), err}, []any{1, nil})
	info, err := os.Stat(kept[0])
	lab.Check(t, err)
	lab.Equal(t, "being within max_size", info.Size() <= 64<<10, true)

	lab.Check(t, os.Chtimes(kept[0], time.Time{}, time.Now().Add(-2*time.Hour)))
	f.worker.Restart()
	lab.Await(t, func() error { return lab.Has(f.Run("logs", "chatty").Stderr, "chatty is not deployed") })
	lab.Equal(t, "the quiet log after that", f.Must("logs", "quiet"), "hello")
}

func TestJobLogsOutliveTheirInstances(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	count := filepath.Join(t.TempDir(), "count")
	f.Deploy(service("notes", script("digest", fmt.Sprintf("echo >>%s; echo run $(wc -l <%[1]s)", count), `schedule = "@every 1s"`))).OK()
	lab.Await(t, func() error {
		return lab.Has(f.Must("logs", "notes/digest", "--revision", "1"), "run 1\nrun 2\nrun 3\nrun 4\nrun 5\nrun 6\nrun 7\nrun 8")
	})
}
