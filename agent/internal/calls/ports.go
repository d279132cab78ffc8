package calls

import (
	"fmt"
	"io"
	"maps"
	"net"
	"slices"

	"github.com/metacircular/mcp/agent/internal/datagram"
	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/sockets"
)

func portsOf(v *names.View) map[sockets.Port]bool {
	ports := map[sockets.Port]bool{}
	for _, r := range v.Called {
		for _, number := range slices.Concat(r.Ports, r.TCPPorts) {
			ports[sockets.Port{Number: number}] = true
		}
		for _, number := range r.UDPPorts {
			ports[sockets.Port{Number: number, UDP: true}] = true
		}
	}
	return ports
}

func (h *Helper) openPorts(wanted map[sockets.Port]bool) error {
	changed := false
	for port, socket := range h.ports {
		if !wanted[port] {
			socket.Close()
			delete(h.ports, port)
			changed = true
		}
	}
	for port := range wanted {
		if h.ports[port] != nil {
			continue
		}
		socket, err := h.serve(port)
		if err != nil {
			return fmt.Errorf("open port %d: %w", port.Number, err)
		}
		h.ports[port], changed = socket, true
	}
	if !changed {
		return nil
	}
	return h.client.KeepOnly(slices.Collect(maps.Keys(wanted)))
}

func (h *Helper) serve(port sockets.Port) (io.Closer, error) {
	file, err := h.client.Listen(port)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if !port.UDP {
		ln, err := net.FileListener(file)
		if err != nil {
			return nil, err
		}
		h.cfg.Proxy.ServeCalls(port.Number, ln)
		return ln, nil
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	socket, err := datagram.NewPort(conn.(*net.UDPConn))
	if err != nil {
		return nil, err
	}
	h.cfg.Proxy.ServeUDPCalls(port.Number, socket, h.isOn)
	return socket, nil
}

func (h *Helper) isOn(service string, iface int) bool {
	known, _ := h.interfaces.Load(service)
	return known == iface
}
