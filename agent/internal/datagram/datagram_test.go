package datagram

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// An echo is a flow that counts those which are open.
type echo struct {
	reply func([]byte)
	open  *atomic.Int64
}

func echoes(open *atomic.Int64) Opener {
	return func(reply func([]byte)) Flow {
		open.Add(1)
		return echo{reply, open}
	}
}

func (e echo) Send(data []byte) bool {
	e.reply(data)
	return true
}

func (e echo) Close() { e.open.Add(-1) }

func TestRepliesLeaveFromTheAddressThatWasAsked(t *testing.T) {
	m := lab.New(t).Machine("node")
	port, err := NewPort(m.ListenUDP("0.0.0.0:53"))
	lab.Check(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		port.Run(t.Context(), func(_ Origin, reply func([]byte)) Flow { return echo{reply, new(atomic.Int64)} })
	})
	for _, ip := range []string{"127.0.0.1", "127.0.0.9", m.IP, m.IPv6} {
		conn, err := m.Dial(t.Context(), "udp", net.JoinHostPort(ip, "53")) // it takes replies only from there
		lab.Check(t, err)
		lab.Check(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		for _, size := range []int{0, 512, 65_507} {
			sent, got := bytes.Repeat([]byte{7}, size), make([]byte, maxSize)
			_, err = conn.Write(sent)
			lab.Check(t, err)
			n, err := conn.Read(got)
			lab.Check(t, err)
			lab.Equal(t, "the echo from "+ip, bytes.Equal(got[:n], sent), true)
		}
		conn.Close()
	}
}

func TestSessionsAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var open atomic.Int64
		clients := newSessions[int]()
		defer clients.close()
		send := func(client int) { clients.send(client, nil, echoes(&open), func([]byte) {}) }
		for client := range maxSessions + 20 {
			send(client)
			send(0)
		}
		lab.Equal(t, "the sessions", open.Load(), maxSessions)
		lab.Equal(t, "keeping the quietest", clients.table.Contains(1), false)
		time.Sleep(sessionIdle / 2)
		send(0)
		time.Sleep(sessionIdle * 3 / 4)
		lab.Equal(t, "the sessions after most were idle", open.Load(), 1)
		time.Sleep(sessionIdle)
		lab.Equal(t, "the sessions at last", open.Load(), 0)
	})
}

func TestATrunkKeepsItsSessionsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var trunks Trunks
		var open, dials atomic.Int64
		farEnd, hangUp := context.WithCancel(t.Context())
		dial := func(context.Context) (net.Conn, error) {
			dials.Add(1)
			near, far := net.Pipe()
			go ServeTrunk(farEnd, far, echoes(&open))
			return near, nil
		}
		sizes := []int{0, 1, 65_507}
		flows, got := make([]Flow, len(sizes)), make([][]int, len(sizes))
		for i, size := range sizes {
			flows[i] = trunks.Open(t.Context(), "route", dial, func(data []byte) { got[i] = append(got[i], len(data)) })
			flows[i].Send(make([]byte, size))
		}
		time.Sleep(3 * pulseSilence)
		synctest.Wait()
		lab.Equal(t, "the replies, and the connections", []any{got, dials.Load()}, "[[[0] [1] [65507]] 1]")

		flows[0].Close()
		synctest.Wait()
		lab.Equal(t, "the far end's sessions", open.Load(), 2)
		hangUp()
		trunks.Wait()
		synctest.Wait()
		lab.Equal(t, "sending on a broken trunk", flows[1].Send(nil), false)
		lab.Equal(t, "the far end's sessions", open.Load(), 0)
	})
}

func TestWhatCannotBeSentIsDropped(t *testing.T) {
	w := newWire()
	for range 1000 {
		w.send(1, make([]byte, 1000))
	}
	lab.Equal(t, "the datagrams that wait", len(w.queued)/(headSize+1000), maxQueued/(headSize+1000))
}
