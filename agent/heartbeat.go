package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	goruntime "runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const (
	registerTimeout = 5 * time.Second
	registerRetry   = 250 * time.Millisecond
	// earlyBeatGap spaces the extra heartbeats that announce a change.
	earlyBeatGap = 100 * time.Millisecond
	// reviewInterval spaces the checks of the engine and of ports that were taken.
	reviewInterval = 5 * time.Second
)

// A pulse counts changes to what the node observes, so that the master asks only when there is news.
type pulse struct {
	boot  string
	count atomic.Uint64
	early chan struct{}
}

func newPulse() *pulse { return &pulse{boot: rand.Text()[:8], early: make(chan struct{}, 1)} }

func (p *pulse) changed() {
	p.count.Add(1)
	select {
	case p.early <- struct{}{}:
	default:
	}
}

// session registers the node over a new link, and sends heartbeats while that lasts.
func (a *agent) session(ctx context.Context, via string) {
	for pause := registerRetry; !a.register(ctx, via); pause = min(2*pause, time.Minute) {
		if !bus.Sleep(ctx, pause) {
			return
		}
	}
	for ok := true; ok; ok = bus.Sleep(ctx, earlyBeatGap) {
		data, _ := json.Marshal(a.heartbeat(ctx))
		_ = a.leaf.Conn.Publish(subjects.HeartbeatSubject(a.id.Node), data) // the master notices a missing one
		select {
		case <-ctx.Done():
		case <-a.pulse.early:
		case <-time.After(subjects.HeartbeatInterval - earlyBeatGap):
		}
	}
}

// farewell tells the master that the silence to come may be only a restart.
func (a *agent) farewell(ctx context.Context) {
	const lastWord = 50 * time.Millisecond // for the leaf to pass it on
	a.stopping.Store(true)
	data, _ := json.Marshal(a.heartbeat(ctx))
	_ = a.leaf.Conn.Publish(subjects.HeartbeatSubject(a.id.Node), data) // without it, its services move sooner
	bus.Sleep(ctx, lastWord)
}

func (a *agent) register(link context.Context, via string) bool {
	ctx, cancel := context.WithTimeout(link, registerTimeout)
	defer cancel()
	reg := subjects.Registration{
		Addresses: a.cfg.Addresses,
		Arch:      goruntime.GOARCH,
		Version:   a.cfg.Version,
		Features:  subjects.Features(),
		Engine:    a.engine.kind,
		Exec:      a.cfg.Runtime.allowsExec(),
		Via:       via,
		PublicIPs: a.cfg.PublicIPs,
		Fleet:     a.syncer.stored(),
	}
	reg.Tunnel = a.cfg.TunnelAddresses
	if a.id.Edge && len(reg.Tunnel) == 0 {
		reg.Tunnel, reg.TunnelPort = a.tunnelAddresses(ctx, via)
	}
	_, err := bus.Request(ctx, a.leaf.Conn, subjects.Register, a.id.Node, reg)
	if err != nil && link.Err() == nil {
		a.cfg.Log.Warn("could not register; trying again", "err", err)
	}
	return err == nil
}

// tunnelAddresses returns the hosts of the node's addresses, or else its IP on the way to the master, with the port
// that stands for 443.
func (a *agent) tunnelAddresses(ctx context.Context, via string) (addresses []string, port int) {
	port = cmp.Or(a.proxy.Port(spec.HTTPSPort), a.cfg.PortMap[spec.HTTPSPort], spec.HTTPSPort)
	own := a.cfg.Addresses
	if bound := net.JoinHostPort(a.cfg.Bind, "1"); len(own) == 0 && bus.CheckAddress(bound) == nil {
		own = []string{bound}
	} else if len(own) == 0 {
		// This sends nothing: it only has the kernel choose a source.
		if conn, err := new(net.Dialer).DialContext(ctx, "udp", strings.TrimPrefix(via, bus.Websocket)); err == nil {
			own = []string{conn.LocalAddr().String()}
			conn.Close()
		}
	}
	return bus.WithPort(own, port), port
}

func (a *agent) heartbeat(ctx context.Context) subjects.Heartbeat {
	observed := a.pulse.boot + "-" + strconv.FormatUint(a.pulse.count.Load(), 10)
	beat := a.gauge.figures(func() subjects.Heartbeat { return a.read(ctx) })
	beat.Time, beat.Observed, beat.Stopping = time.Now().UTC(), observed, a.stopping.Load()
	beat.Started = a.started
	beat.Problem = cmp.Or(beat.Problem, a.engine.problem())
	beat.Fallbacks, beat.Names, beat.Warnings = a.network.Fallbacks(), a.names.Version(), a.warnings()
	if failing := a.failingCerts.Load(); failing != nil {
		beat.FailingCerts = *failing
	}
	return beat
}
