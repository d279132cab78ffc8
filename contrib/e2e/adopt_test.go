package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestAdoptRestartsNothing(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		image := f.lab.Push("notes:v1", "one")
		f.engine.Must("run", "-d", "--name", "notes", "-e", "LISTEN=:8080", "-e", "GREETING=a b", "-p", "127.0.0.1:8081:8080", "-v", "mine:/data", "--memory", "64m", image, "serve")
		f.engine.Must("run", "-d", "--name", "notebook", image)
		f.engine.Must("exec", "notes", "sh", "-c", "echo kept >/data/f")
		runs := f.engine.Runs()

		f.Run("adopt", "nothing").Fails(1, "no container that was started by hand is named nothing")
		lab.Contains(t, f.Must("adopt", "notes"), "adopted on rift (revision 1)", "wrote ")
		path := filepath.Join(filepath.Dir(f.Profile), "services", "notes.toml")
		file, err := os.ReadFile(path)
		lab.Check(t, err)
		lab.Contains(t, string(file), "node = 'rift'", image, "env = ['GREETING=a b', 'LISTEN=:8080']", "cmd = ['serve']", "ports = ['127.0.0.1:8081:8080']", "volumes = ['mine:/data:external']", "memory = '64MiB'")
		lab.Equal(t, "the instances", f.PS(), []string{"notes/notes rift running"})

		f.worker.Restart()
		f.AwaitNode("rift", subjects.NodeHealthy)
		f.Must("deploy", "notes")
		lab.Equal(t, "the log", f.Must("logs", "notes"), "starting one")
		lab.Equal(t, "the runs", f.engine.Runs(), runs)
		f.Run("adopt", "again", "--container", "notes").Fails(1, "mcp already runs the container")

		// From now on it is looked after, and its next instance has the same data.
		f.engine.Must("kill", "notes")
		lab.Await(t, func() error { return lab.Same("the starts", strings.Count(f.Must("logs", "notes"), "starting"), 2) })
		lab.Edit(t, path, "a b", "c")
		f.Must("deploy", "notes")
		lab.Equal(t, "the new instance", f.Must("exec", "notes", "sh", "-c", "echo $GREETING $(cat /data/f)"), "c kept")
		f.Must("undeploy", "notes")
		lab.Contains(t, f.Must("purge", "notes", "--yes"), "kept: mine on rift")
		lab.Equal(t, "what is left", []any{f.engine.Containers("*"), f.engine.Must("volume", "ls", "--quiet")}, "[[notebook] mine]")
	})
}

func TestPurgeDeletesOnlyTheDirectoryThatMcpMade(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Podman)
	image := f.lab.Push("notes:v1", "one")
	f.worker.Machine.Write("srv/wiki/f", "there before")
	for _, name := range []string{"notes", "wiki"} {
		f.Deploy(service(name, container("web", image), `volumes = ["/srv/`+name+`:/data"]`)).OK()
		f.Must("undeploy", name)
	}
	lab.Contains(t, f.Must("purge", "notes", "--yes"), "deleted: /srv/notes on rift")
	lab.Contains(t, f.Must("purge", "wiki", "--yes"), "kept: /srv/wiki on rift")
	lab.Equal(t, "the node's /srv", f.worker.Machine.Must("find", "/srv", "-mindepth", "1"), "/srv/wiki\n/srv/wiki/f")
}

func TestOlderStoreHoldsWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	f.Master.Stop()
	f.Master.Machine.Must("cp", "-a", f.Master.Dir, "older")
	f.Master.Start()
	f.Deploy(notes(t, "two")).OK()
	f.Deploy(service("wiki", process(t, "web", "wiki"), publicRoute("wiki.example.com"))).OK()
	run := f.public.Must("https://wiki.example.com/run")

	f.Master.Stop()
	f.Master.Machine.Must("sh", "-c", "rm -r master && mv older master")
	f.Master.Start()
	lab.Await(t, func() error { return lab.Has(f.Must("status"), "notes is held on rift", "wiki is held on rift") })
	f.Must("adopt", "notes")
	f.Must("adopt", "wiki")
	lab.Await(t, func() error { return lab.Same("what is held", strings.Count(f.Must("status"), "held"), 0) })
	lab.Equal(t, "the replies", []string{f.public.Must(notesURL), f.public.Must("https://wiki.example.com/run")}, []string{"two", run})
}
