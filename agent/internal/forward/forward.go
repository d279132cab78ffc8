// Package forward connects to any port of a container from inside its network, as a program in it would.
package forward

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime/engine"
	"github.com/metacircular/mcp/agent/internal/sockets"
)

const (
	// Getting sockets takes a helper container, so each time it gets stockSize for each address, and keeps them for stockTime.
	stockSize = 32
	stockTime = 2 * time.Minute
)

// Dialers has sockets in the networks of containers.
type Dialers struct {
	// Dir is shared with the helpers, of which there is one at a time.
	Dir    string
	Engine *engine.Engine

	mu     sync.Mutex
	stocks map[Run]*stock
}

// A Run is one start of a container. The next has another network.
type Run struct {
	ID      string
	Started time.Time
}

type stock struct {
	// addresses are the container's, its loopback first, and rounds has a socket for each.
	addresses []netip.Addr
	rounds    [][]*os.File
}

// Dial connects to a port on the first of a container's addresses that has it.
func (d *Dialers) Dial(ctx context.Context, container Run, port int) (conn net.Conn, err error) {
	addresses, round, err := d.take(ctx, container)
	if err != nil {
		return nil, err
	}
	defer closeAll(round)
	for i, ip := range addresses {
		conn, err = sockets.Dial(round[i], netip.AddrPortFrom(ip, uint16(port)))
		if !errors.Is(err, syscall.ECONNREFUSED) {
			break
		}
	}
	return conn, err
}

func (d *Dialers) take(ctx context.Context, container Run) ([]netip.Addr, []*os.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.stocks[container]
	if s == nil || len(s.rounds) == 0 {
		s = new(stock)
		if err := d.fill(ctx, container, s); err != nil {
			closeAll(slices.Concat(s.rounds...))
			return nil, nil, err
		}
		if d.stocks == nil {
			d.stocks = map[Run]*stock{}
		}
		d.stocks[container] = s
		time.AfterFunc(stockTime, func() { d.drop(container, s) })
	}
	round := s.rounds[0]
	s.rounds = s.rounds[1:]
	return s.addresses, round, nil
}

func (d *Dialers) fill(ctx context.Context, container Run, s *stock) error {
	if err := os.MkdirAll(d.Dir, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(d.Dir)
	return d.Engine.InNetworkOf(ctx, container.ID, d.Dir, func() error {
		helper, err := sockets.Connect(ctx, d.Dir)
		if err != nil {
			return err
		}
		defer helper.Close()
		s.addresses, err = helper.Addresses()
		if err != nil {
			return err
		}
		for i := range stockSize {
			s.rounds = append(s.rounds, nil)
			for _, ip := range s.addresses {
				socket, err := helper.Socket(ip.Is6())
				if err != nil {
					return err
				}
				s.rounds[i] = append(s.rounds[i], socket)
			}
		}
		return nil
	})
}

func (d *Dialers) drop(container Run, s *stock) {
	d.mu.Lock()
	defer d.mu.Unlock()
	closeAll(slices.Concat(s.rounds...))
	s.rounds = nil
	if d.stocks[container] == s {
		delete(d.stocks, container)
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
