package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

var (
	quiet      = slog.New(slog.DiscardHandler)
	discardLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
)

// linkAs links to the hub with a node's own credentials, in place of its agent.
// The channel is closed when the link is lost.
func (f *fleet) linkAs(t *testing.T, n *lab.Node) (*nats.Conn, <-chan struct{}) {
	leaf, err := bus.StartLeaf(f.leafConfig(t, n))
	lab.Check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	links := make(chan context.Context, 16)
	var linking sync.WaitGroup
	linking.Go(func() { leaf.Link(ctx, func(link context.Context, _ string) { links <- link }) })
	t.Cleanup(func() {
		cancel()
		linking.Wait()
		leaf.Close()
	})
	return leaf.Conn, (<-links).Done()
}

func TestNodeSpeaksOnlyForItself(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	rogue, _ := f.linkAs(t, f.Enrol(f.lab.Machine("rogue"), lab.NodeOptions{}))
	admin := f.admin(t)
	heard, onHub := record(t, rogue, ">"), record(t, admin, "mcp.>")

	t.Run("reads no other node's commands", func(t *testing.T) {
		f.Deploy(notes(t, "one")).OK()
		lab.Check(t, admin.Publish("mcp.node.rogue.mark", nil))
		heard.await("mcp.node.rogue.mark") // the hub keeps order, so anything else came before
		lab.Lacks(t, heard.String(), "rift", "svc", "notes", "mcp.api", "$KV")
	})

	t.Run("publishes as no other", func(t *testing.T) {
		for _, subject := range []string{"mcp.event.rift.x", "mcp.event.master.x", "mcp.heartbeat.rift", "mcp.rpc.rift.register", "mcp.node.rift.service.undeploy", "mcp.api.admin.undeploy", "mcp.join.rift.redeem"} {
			lab.Check(t, rogue.PublishRequest(subject, "_INBOX.admin.x", []byte(`{"service":"notes","forged":true}`)))
		}
		lab.Check(t, rogue.Publish("mcp.event.rogue.mark", nil))
		onHub.await("mcp.event.rogue.mark")
		lab.Lacks(t, onHub.String(), "forged")
	})

	t.Run("writes no key, not through a reply subject either", func(t *testing.T) {
		js, err := jetstream.New(admin)
		lab.Check(t, err)
		bucket, err := js.KeyValue(t.Context(), "services")
		lab.Check(t, err)
		before, err := bucket.Get(t.Context(), "notes")
		lab.Check(t, err)

		const key = "$KV.services.notes"
		lab.Check(t, rogue.Publish(key, []byte("{}")))
		lab.Check(t, rogue.Publish("$JS.API.STREAM.DELETE.KV_services", nil))
		lab.Check(t, rogue.PublishRequest("mcp.event.rogue.aimed", key, []byte("{}")))
		lab.Check(t, rogue.PublishRequest("mcp.rpc.rogue.aimed", key, nil))
		onHub.await("mcp.event.rogue.aimed", "mcp.rpc.rogue.aimed")
		for _, subject := range []string{"mcp.event.rogue.after", "mcp.rpc.rogue.after"} { // by these answers, the aimed ones are out
			_, err = rogue.Request(subject, nil, lab.Patience)
			lab.Check(t, err)
		}
		lab.Check(t, admin.PublishRequest("mcp.api.admin.ps", key, nil))
		f.Master.Await("ignored a request whose reply is not under the caller's inbox")

		after, err := bucket.Get(t.Context(), "notes")
		lab.Check(t, err)
		lab.Equal(t, "the key's revision", after.Revision(), before.Revision())
	})

	t.Run("gets no certificate for a name that is not its own", func(t *testing.T) {
		_, csr, err := bus.NewCSR()
		lab.Check(t, err)
		for _, hostname := range []string{"notes.example.com", "notes.svc.mcp.internal", "bank.example.com"} {
			_, err := bus.Request(t.Context(), rogue, subjects.CertSign, "rogue", subjects.CertRequest{Hostname: hostname, CSR: csr})
			lab.Equal(t, "the answer for "+hostname, subjects.CodeOf(err), subjects.CodeDenied)
		}
	})

	t.Run("signs in as no client", func(t *testing.T) {
		_, err := nats.Connect("tls://"+f.Master.Machine.Addr(9555), nats.RootCAs(f.CA), nats.UserCredentials(filepath.Join(f.worker.Dir, "node.creds")))
		lab.Equal(t, "the error", err, "nats: Authorization Violation")
	})
}

func TestEveryPortWantsTLS13AndCredentials(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	hub := "tls://" + f.Master.Machine.Addr(9555)
	_, err := nats.Connect(hub, nats.RootCAs(f.CA))
	lab.Equal(t, "the error with no credentials", err, "nats: Authorization Violation")
	_, err = nats.Connect(hub, nats.Secure(&tls.Config{RootCAs: f.Roots(), MaxVersion: tls.VersionTLS12}))
	lab.Contains(t, err.Error(), "protocol version")

	conn, err := tls.Dial("tcp", f.worker.Machine.Addr(9444), &tls.Config{InsecureSkipVerify: true})
	lab.Check(t, err)
	defer conn.Close()
	_, err = io.ReadAll(conn)
	lab.Contains(t, err.Error(), "certificate required")
}

func TestTokenWorksOnce(t *testing.T) {
	t.Parallel()
	l := lab.Local(t)
	m := l.Machine("vps")
	c := l.Cluster(m)
	join := func(token, dir string) lab.Result {
		return m.Run(lab.Bin(t, "mcp-agent"), "join", token, "--dir", dir, "--runtime", "process")
	}

	replaced, token := c.Must("node", "add", "pi"), c.Must("node", "add", "pi")
	join(replaced, "replaced").Fails(1, "mcp node add pi")
	join(token[:len(token)/2], "cut").Fails(2, "not a whole join token")
	c.Master.Restart()
	lab.Contains(t, join(token, "first").OK(), "Joined as pi (role worker")
	join(token, "second").Fails(1, "has been used")

	brief := c.Must("node", "add", "late", "--ttl", "1s")
	lab.Await(t, func() error { return lab.Has(c.Must("node", "list"), "token has expired") })
	join(brief, "late").Fails(1, "mcp node add late")
}

func TestRemovedNodeIsCutOff(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	f.Run("node", "remove", "rift").Fails(1, "has the services notes")
	lab.Equal(t, "the reply", f.public.Must(notesURL), "one")

	rogue, lost := f.linkAs(t, f.Enrol(f.lab.Machine("rogue"), lab.NodeOptions{}))
	f.Must("node", "remove", "rogue")
	_, err := bus.Request(t.Context(), rogue, subjects.CertSign, "rogue", subjects.CertRequest{})
	lab.Equal(t, "a request straight after", subjects.CodeOf(err), subjects.CodeUnreachable)
	<-lost

	// A removed edge loses the workers too, and a master's restart does not let it back.
	f.Must("node", "remove", "svc")
	f.edge.Await("lost the link")
	lab.Await(t, func() error { _, err := f.public.Fetch(notesURL); return lab.Same("failing", err != nil, true) })
	f.Master.Restart()
	f.edge.Restart()
	f.edge.Await("did not accept this node")
	lab.Equal(t, "the nodes", len(lab.JSON[[]subjects.Node](f.Cluster, "node", "list")), 1)
}

func TestAgentFencesCommands(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	admin := f.admin(t)
	f.Deploy(notes(t, "one")).OK()
	f.Deploy(notes(t, "two")).OK()
	heads, err := bus.RequestAll(t.Context(), admin, subjects.AssignmentList, "rift")
	lab.Check(t, err)
	current := heads[0].Stamp

	for _, stale := range []subjects.Stamp{{Generation: current.Generation - 1, Change: current.Change}, {Generation: current.Generation, Change: "other"}} {
		_, err := bus.Request(t.Context(), admin, subjects.ServiceUndeploy, "rift", subjects.ServiceEntry{Stamp: stale, Service: "notes"})
		lab.Equal(t, "the answer to a stale undeploy", subjects.CodeOf(err), subjects.CodeStale)
	}
	_, err = bus.Request(t.Context(), admin, subjects.AssignmentSync, "rift", subjects.SyncPage{Sync: "empty", Page: 1, Pages: 1})
	lab.Check(t, err)
	_, err = bus.Request(t.Context(), admin, subjects.ServiceUndeploy, "rift", subjects.ServiceEntry{Stamp: subjects.Stamp{Generation: 99}, Service: "../node"})
	lab.Equal(t, "the answer to a path for a name", subjects.CodeOf(err), subjects.CodeInvalid)
	lab.Equal(t, "the reply", f.public.Must(notesURL), "two")

	// The tombstone is on disk, so a late command fails after a restart too.
	f.Must("undeploy", "notes")
	f.worker.Restart()
	lab.Await(t, func() error {
		_, err := bus.Request(t.Context(), admin, subjects.ServiceUndeploy, "rift", subjects.ServiceEntry{Stamp: current, Service: "notes"})
		return lab.Same("the answer to a late command", subjects.CodeOf(err), subjects.CodeStale)
	})
}

func TestViewerReadsEventsAndNothingElse(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	viewer := f.connect(t, f.Must("user", "add", "monitor"), "monitor")
	events := record(t, viewer, "mcp.event.>")
	denied := &capture{t: t}
	viewer.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { fmt.Fprintln(denied, err) })
	for _, subject := range []string{"mcp.>", "mcp.api.>", "mcp.node.>", "_INBOX.admin.>", "_STREAM.>", "$KV.>"} {
		_, err := viewer.SubscribeSync(subject)
		lab.Check(t, err)
		denied.await(fmt.Sprintf("Subscription to %q", subject))
	}
	for _, subject := range []string{"mcp.api.admin.undeploy", "mcp.node.rift.service.undeploy", "mcp.event.master.x", "$JS.API.STREAM.PURGE.MCP_EVENTS", "$JS.API.DIRECT.GET.KV_services"} {
		lab.Check(t, viewer.Publish(subject, nil))
		denied.await(fmt.Sprintf("Publish to %q", subject))
	}

	f.Deploy(service("notes", process(t, "web", "one", "PASSWORD=hunter2"), `volumes = ["data:data"]`, publicRoute("notes.example.com"))).OK()
	for _, args := range []string{"exec notes echo hunter2", "push - notes f", "restart notes", "stop notes", "start notes", "stop notes --direct", "adopt notes", "undeploy notes", "purge notes -y",
		"node add pi", "node remove pi", "user add other", "user remove other"} {
		if f.Must(strings.Fields(args)...); strings.Contains(args, "--direct") {
			events.await("service.held")
		}
	}
	for _, kind := range []string{"deploy.started", "deploy.succeeded", "exec.started", "file.pushed", "service.stopped", "service.started", "service.direct", "service.adopted",
		"service.undeployed", "service.purged", "node.added", "node.removed", "user.added", "user.removed"} {
		named := regexp.MustCompile(`"kind":"` + kind + `".*"actor":"admin"`)
		lab.Await(t, func() error {
			return lab.Same("an event "+kind+" with its actor", named.MatchString(events.String()), true)
		})
	}
	lab.Lacks(t, events.String(), "hunter2")
}
