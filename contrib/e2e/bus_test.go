package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

const sigstop, sigcont = syscall.SIGSTOP, syscall.SIGCONT

// outside has a NATS client dial from inside the lab.
type outside struct{ *lab.Machine }

func (o outside) Dial(network, address string) (net.Conn, error) {
	return o.Machine.Dial(context.Background(), network, address)
}

// connect signs in with the credentials beside a profile.
func (f *fleet) connect(t testing.TB, profile, user string) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect("tls://"+f.Master.Machine.Addr(9555), nats.RootCAs(f.CA), nats.NoReconnect(), nats.SetCustomDialer(outside{f.lab.Outside}),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
		nats.UserCredentials(filepath.Join(filepath.Dir(profile), "user.creds")), nats.CustomInboxPrefix(subjects.UserInbox(user)))
	lab.Check(t, err)
	t.Cleanup(nc.Close)
	return nc
}

func (f *fleet) admin(t testing.TB) *nats.Conn { return f.connect(t, f.Profile, "admin") }

func (f *fleet) leafConfig(t testing.TB, n *lab.Node) bus.LeafConfig {
	root, err := os.ReadFile(f.CA)
	lab.Check(t, err)
	ca, err := bus.ParseCertificate(root)
	lab.Check(t, err)
	return bus.LeafConfig{Node: n.Name, Addresses: func() []string { return []string{f.Master.Machine.Addr(9556)} }, Nodes: func() int { return 1 },
		TLS: bus.MasterTLS(ca), Credentials: filepath.Join(n.Dir, "node.creds"), Log: quiet}
}

// A capture is every message on a subject, as lines of "SUBJECT DATA".
type capture struct {
	t     testing.TB
	mu    sync.Mutex
	lines strings.Builder
}

func (f *fleet) watch(t testing.TB, subject string) *capture { return record(t, f.admin(t), subject) }

func record(t testing.TB, nc *nats.Conn, subject string) *capture {
	c := &capture{t: t}
	_, err := nc.Subscribe(subject, func(m *nats.Msg) {
		fmt.Fprintf(c, "%s %s\n", m.Subject, m.Data)
	})
	lab.Check(t, err)
	lab.Check(t, nc.Flush())
	return c
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lines.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lines.String()
}

func (c *capture) await(parts ...string) {
	c.t.Helper()
	lab.Await(c.t, func() error { return lab.Has(c.String(), parts...) })
}

func TestTheManualsOneLinersWork(t *testing.T) {
	t.Parallel()
	lab.Need(t, "nats")
	f := localFleet(t)
	f.Deploy(notes(t, "one")).OK()
	f.Must("context")
	page, err := os.ReadFile(filepath.Join(lab.Root(t), "docs", "reference", "bus.md"))
	lab.Check(t, err)
	lines := regexp.MustCompile(`(?m)^(nats .*?) +# (.*)$`).FindAllStringSubmatch(string(page), -1)
	lab.Equal(t, "finding one-liners", len(lines) > 5, true)
	for _, line := range lines {
		command := strings.Replace(line[1], " sub ", " sub --count 1 ", 1)
		result := f.lab.Outside.Run("sh", "-c", command)
		if out := result.OK() + result.Stderr; !regexp.MustCompile(`notes|rift|"load"`).MatchString(result.Stdout) || strings.Contains(out, `"error"`) {
			t.Errorf("%s printed:\n%s", command, out)
		}
	}
}
