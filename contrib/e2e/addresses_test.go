package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A mute is an address that accepts connections and never answers, until it is told where to pass them.
type mute struct {
	address string
	target  atomic.Pointer[string]
	// delay holds up what comes back.
	delay atomic.Int64
}

func newMute(m *lab.Machine, port int) *mute {
	s, ln := &mute{address: m.Addr(port)}, m.Listen(m.Addr(port))
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go s.serve(m, conn)
		}
	}()
	return s
}

func (s *mute) serve(m *lab.Machine, conn net.Conn) {
	defer conn.Close()
	to := io.Discard
	if target := s.target.Load(); target != nil {
		behind, err := m.Dial(context.Background(), "tcp", *target)
		if err != nil {
			return
		}
		defer behind.Close()
		go s.copyLate(conn, behind)
		to = behind
	}
	_, _ = io.Copy(to, conn)
}

func (s *mute) copyLate(to io.Writer, from io.Reader) {
	writes := make(chan func(), 1024)
	defer close(writes)
	go func() {
		for write := range writes {
			write()
		}
	}()
	for {
		data := make([]byte, 32<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		due := time.Now().Add(time.Duration(s.delay.Load()))
		writes <- func() {
			time.Sleep(time.Until(due))
			_, _ = to.Write(data[:n])
		}
	}
}

func TestEveryoneGetsPastAMuteAddress(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	hub, rift := l.Machine("hub"), l.Machine("rift")
	c := l.Cluster(hub)
	edge := c.Join(l.Machine("svc"), lab.NodeOptions{Role: subjects.RoleEdge})
	toMaster, toWorker := newMute(hub, 7000), newMute(rift, 7000)
	c.Join(rift, lab.NodeOptions{Flags: []string{"--address", toWorker.address},
		Env: []string{"MCP_AGENT_NODE_LISTEN=" + rift.Addr(9444), "MCP_AGENT_MASTER_ADDRESS=" + toMaster.address, "MCP_AGENT_MASTER_ADDRESSES=" + hub.Addr(9556)}})
	inUse := func(address, via string) {
		t.Helper()
		lab.Await(t, func() error {
			n := c.AwaitNode("rift", subjects.NodeHealthy)
			return lab.Same("the addresses in use", []string{n.Address, n.Via}, []string{address, via})
		})
	}

	c.Deploy(notes(t, "one")).OK()
	lab.Equal(t, "the reply", c.Browser(edge).Must(notesURL), "one")
	inUse(rift.Addr(9444), hub.Addr(9556))
	lab.Contains(t, c.Must("ps", "--direct"), "notes")

	// Both go back once the better address works.
	toMaster.target.Store(new(hub.Addr(9556)))
	toWorker.target.Store(new(rift.Addr(9444)))
	inUse(toWorker.address, toMaster.address)

	first := newMute(hub, 7001).address
	lab.Edit(t, c.Profile, "address = ", fmt.Sprintf("addresses = [%q]\naddress = %q #", hub.Addr(9555), first))
	lab.Contains(t, c.Must("ps"), "notes")
	c.Master.Stop()
	c.Run("ps").Fails(1, first+": no answer in 3s")
}

func TestNodeJoinsAndLinksOverWebSocket(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hub, office := l.Machine("hub"), l.BehindNAT("office")
	c := l.Cluster(hub, "MCP_MASTER_SERVER_WEBSOCKET_ADDR=:443")
	office.Firewall(`chain out { type filter hook output priority 0; oifname "eth0" tcp dport != 443 reject with tcp reset; }`)
	c.Join(office, lab.NodeOptions{NoAddress: true})
	lab.Equal(t, "the address in use", c.AwaitNode("office", subjects.NodeHealthy).Via, "wss://"+hub.Addr(443))
	c.Deploy(service("notes", process(t, "web", "one"), internalRoute)).OK()
	c.Master.Restart()
	c.AwaitPS("notes/web office running")

	lab.Edit(t, c.Profile, hub.Addr(9555), "wss://"+hub.Addr(443))
	lab.Equal(t, "the output", office.Must("mcp", "--config", c.Profile, "exec", "notes", "echo", "through"), "through")
}
