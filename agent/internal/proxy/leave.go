package proxy

import (
	"context"
	"io"
	"time"

	"github.com/metacircular/mcp/agent/internal/datagram"
	"github.com/metacircular/mcp/bus"
)

const (
	closeGrace = 5 * time.Second
	// After a handover, busy connections have noticeTime to be told to close, and what is in progress has finishTime.
	noticeTime, finishTime = 2 * time.Second, 5 * time.Minute
	// spareMargin is for the requests that come on connections that are open already.
	spareMargin = 16
)

// Close stops listening, gives requests in progress a moment, and ends every connection.
func (p *Proxy) Close() {
	p.cfg.Network.Withdraw()
	p.stopListening()
	ctx, cancel := context.WithTimeout(p.ctx, closeGrace)
	defer cancel()
	p.shutdown(ctx)
	p.end()
}

// Prepare comes before a successor starts.
func (p *Proxy) Prepare() { p.cfg.Network.Stock(p.limiter.count() + 2*spareMargin) }

// Yield leaves all that is new to a successor, which has the same listeners.
func (p *Proxy) Yield() {
	p.yielded.Store(true)
	p.cfg.Network.Stock(spareMargin)
	p.stopListening()
	p.cfg.Network.Leave()
}

// Finish, after Yield, serves the connections that are open until they end, or ctx does.
func (p *Proxy) Finish(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, finishTime)
	defer cancel()
	bus.Sleep(ctx, noticeTime)
	p.shutdown(ctx)
	for p.limiter.count()+int(p.hops.Load()) > 0 && bus.Sleep(ctx, 100*time.Millisecond) {
	}
	p.end()
}

func (p *Proxy) stopListening() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.node.Close()
	p.endTaking()
	for _, l := range p.listeners {
		stopTaking(l.socket)
	}
	for _, ln := range p.inside {
		ln.Close()
	}
	for _, forwards := range p.forwards {
		for _, f := range forwards {
			stopTaking(f.socket)
		}
	}
}

// stopTaking leaves what is new on a socket, which may be nil, to a successor. Replies to what was taken still go out.
func stopTaking(socket io.Closer) {
	if port, ok := socket.(*datagram.Port); ok {
		port.StopReading()
	} else if socket != nil {
		socket.Close()
	}
}

func (p *Proxy) shutdown(ctx context.Context) {
	p.front.shutdown(ctx)
	p.back.shutdown(ctx)
}

func (p *Proxy) end() {
	p.stop()
	p.cfg.Network.Close()
	p.tasks.Wait()
	p.trunks.Wait()
}
