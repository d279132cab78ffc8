package lab

import (
	"io"
	"net"
	"sync"
)

// Expose returns an address on the test's own loopback that leads to one of the machine's, for a browser.
func (m *Machine) Expose(address string) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	Check(m.t, err)
	var relays sync.WaitGroup
	m.t.Cleanup(func() {
		ln.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for {
			near, err := ln.Accept()
			if err != nil {
				return
			}
			relays.Go(func() { m.relay(near, address) })
		}
	})
	return ln.Addr().String()
}

// relay lasts until either side closes, or the test ends.
func (m *Machine) relay(near net.Conn, address string) {
	defer near.Close()
	far, err := m.Dial(m.t.Context(), "tcp", address)
	if err != nil {
		return
	}
	defer far.Close()
	ended := make(chan struct{}, 2)
	for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
		go func() {
			_, _ = io.Copy(way[0], way[1]) // however it ends, so does the relay
			ended <- struct{}{}
		}()
	}
	select {
	case <-ended:
	case <-m.t.Context().Done():
	}
}
