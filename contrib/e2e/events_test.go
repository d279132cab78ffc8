package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func (f *fleet) events(t *testing.T, flags ...string) (events []subjects.StoredEvent) {
	t.Helper()
	for line := range strings.Lines(f.Must(append([]string{"events", "--json"}, flags...)...)) {
		var e subjects.StoredEvent
		lab.Check(t, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

func (f *fleet) background(args ...string) *lab.Process {
	return f.lab.Outside.StartCommand(args[0], f.Command(args...))
}

func consumer(t *testing.T, name string) string {
	return filepath.Join(lab.Root(t), "contrib", "consumers", name)
}

func TestAStoppedConsumerGetsNodeDownOnce(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	lab.Need(t, "jq")
	f := localFleet(t, quickProbe)
	journal := f.lab.Outside.Write("events.tsv", "")
	read := func() string { text, _ := os.ReadFile(journal); return string(text) }
	args := []string{"events", "-f", "--since", "0s", "--kind", "node", "--durable", "journal", "--exec", strconv.Quote(consumer(t, "journal.sh")) + " events.tsv"}
	reader := f.background(args...)
	awaitRead := func(kind string) {
		lab.Await(t, func() error {
			events, durables := f.events(t, "--kind", kind), lab.JSON[[]subjects.Durable](f.Cluster, "events", "durable", "list")
			return lab.Same("having read "+kind, len(events) > 0 && len(durables) == 1 && durables[0].Seq >= events[len(events)-1].Seq, true)
		})
	}
	awaitRead("node.up")
	f.Must("node", "cordon", "rift")
	awaitRead("node.cordoned")
	reader.Stop()

	f.worker.Kill()
	f.AwaitNode("rift", subjects.NodeUnhealthy)
	reader = f.background(args...)
	awaitRead("node.down")
	f.worker.Start()
	f.AwaitNode("rift", subjects.NodeHealthy)
	f.Master.Restart()
	f.Must("node", "uncordon", "rift")
	awaitRead("node.uncordoned")
	reader.Stop()
	f.Must(slices.Delete(args, 1, 2)...)
	for kind, want := range map[string]int{"node.added": 0, "node.cordoned": 1, "node.down": 1, "node.uncordoned": 1} {
		lab.Equal(t, kind+" in\n"+read(), strings.Count(read(), "\t"+kind+"\t"), want)
	}
}

func TestAPartitionLosesNoEvent(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	f := newFleet(l, l.Machine("rift"), lab.NodeOptions{}, quickProbe)
	f.Deploy(service("notes", `node = "rift"`, process(t, "web", "one"), publicRoute("notes.example.com"))).OK()
	f.Master.Machine.Firewall("chain in { type filter hook input priority 0; ip saddr " + f.worker.Machine.IP + " drop; }")
	crash := func(code string) {
		run := f.public.Must(notesURL + "/run")
		f.public.Must(notesURL + "/exit?code=" + code)
		lab.Await(t, func() error {
			now, err := f.public.Fetch(notesURL + "/run")
			return cmp.Or(err, lab.Same("being the same run", now == run, false))
		})
	}
	crash("1")
	crash("2")
	f.AwaitNode("rift", subjects.NodeUnhealthy)
	before := f.worker.Log()
	f.worker.Kill()
	f.worker.Start()
	f.public.Await(notesURL, "one")
	crash("3")
	healed := time.Now()
	f.Master.Machine.Firewall("")

	lab.Await(t, func() error {
		var raised, stored []string
		for _, match := range regexp.MustCompile(`event=(\S+)`).FindAllStringSubmatch(before+f.worker.Log(), -1) {
			raised = append(raised, match[1])
		}
		for _, e := range f.events(t, "--node", "rift") {
			if e.Source == "rift" {
				stored = append(stored, e.Kind)
			}
		}
		return lab.Same("what is stored", stored, raised)
	})
	var codes []string
	for _, e := range f.events(t, "--kind", "instance.exited") {
		codes = append(codes, e.Data["exit_code"])
		lab.Equal(t, "keeping its own time", e.Time.Before(healed), true)
	}
	lab.Equal(t, "the exits", codes, "[1 2 3]")
}

func TestTheLiveConsumers(t *testing.T) {
	t.Parallel()
	lab.Need(t, "nats", "jq")
	f := localFleet(t)
	f.Must("context")
	program := f.lab.Outside.Start("deploys", lab.Bin(t, "deploys"))
	program.Await("watching")
	f.Deploy(notes(t, "one")).OK()
	program.Await("notes by admin: deploy.succeeded")

	shell := f.lab.Outside.Start("watch", consumer(t, "watch.sh"), "--count", "12")
	lab.Await(t, func() error { // it does not say when it has subscribed
		f.Deploy(service("broken", process(t, "web", "one", "EXIT=1"), internalRoute)).Fails(1)
		return cmp.Or(lab.Same("having seen enough", shell.Ended(), true), lab.Has(shell.Log(), "Z deploy.failed: "))
	})
	lab.Lacks(t, shell.Log(), "deploy.started")
	program.Await("broken by admin: deploy.failed")
}
