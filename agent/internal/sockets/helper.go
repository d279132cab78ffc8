// Package sockets gets the agent sockets in a container's network. The agent is not root and cannot enter one,
// so the engine runs this very program there, as a helper that opens the sockets and passes them over a Unix socket.
// A socket stays in the network where it was made, whoever has it. No traffic passes through the helper.
package sockets

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
)

// Where a helper has its program, and the folder that it shares with the agent.
const (
	Program = "/.mcp-sockets"
	Folder  = "/.mcp-shared"

	socketName = "socket"
	maxMessage = 128 << 10
)

// A request is one message to the helper. A helper outlives upgrades of the agent, so requests may only be added.
type request struct {
	Op     string       `json:"op"`
	Ports  []Port       `json:"ports,omitempty"`
	Subnet netip.Prefix `json:"subnet,omitzero"`
	IPs    []netip.Addr `json:"ips,omitempty"`
	IPv6   bool         `json:"ipv6,omitempty"`
}

// A reply may have a socket attached.
type reply struct {
	Error     string       `json:"error,omitempty"`
	Interface int          `json:"interface,omitempty"`
	IPs       []netip.Addr `json:"ips,omitempty"`
}

// A Port is one that the helper listens on, at all of its addresses.
type Port struct {
	Number int  `json:"number"`
	UDP    bool `json:"udp,omitempty"`
}

// Any program that can start the helper can also be it, whatever its main does.
func init() {
	if len(os.Args) == 1 && os.Args[0] == Program {
		fmt.Fprintln(os.Stderr, serve(Folder))
		os.Exit(1)
	}
}

// A helper keeps its ports open while the agent restarts, so that callers wait and are not refused.
type helper struct {
	mu    sync.Mutex
	ports map[Port]socket
}

type socket interface {
	syscall.Conn
	Close() error
}

// serve is the helper's program. It returns only if it fails.
func serve(folder string) error {
	path := filepath.Join(folder, socketName)
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	ln, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	if err := os.Chmod(path, 0o666); err != nil { // the agent may be another user; its folder keeps the rest out
		return err
	}
	h := &helper{ports: map[Port]socket{}}
	for {
		conn, err := ln.AcceptUnix()
		if err != nil {
			return err
		}
		go h.converse(conn) // it ends when the agent hangs up
	}
}

func (h *helper) converse(conn *net.UnixConn) {
	defer conn.Close()
	message := make([]byte, maxMessage)
	for {
		n, err := conn.Read(message)
		if err != nil {
			return
		}
		var req request
		if err := json.Unmarshal(message[:n], &req); err != nil {
			return
		}
		if err := h.answer(conn, req); err != nil {
			text, _ := json.Marshal(reply{Error: err.Error()})
			_, _ = conn.Write(text) // if the agent has gone, the next read says so
		}
	}
}

// answer sends the reply, unless it fails.
func (h *helper) answer(conn *net.UnixConn, req request) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch req.Op {
	case "listen":
		return h.listen(conn, req.Ports[0])
	case "keep":
		h.keepOnly(req.Ports)
		return send(conn, reply{})
	case "claim":
		iface, err := claim(req.Subnet, req.IPs)
		if err != nil {
			return err
		}
		return send(conn, reply{Interface: iface})
	case "addresses":
		return sendAddresses(conn)
	case "socket":
		return sendNewSocket(conn, req.IPv6)
	}
	return fmt.Errorf("the helper does not know the request %q", req.Op)
}

func send(conn *net.UnixConn, rep reply, sockets ...int) error {
	text, _ := json.Marshal(rep)
	var attached []byte
	if len(sockets) > 0 {
		attached = syscall.UnixRights(sockets...)
	}
	_, _, err := conn.WriteMsgUnix(text, attached, nil)
	return err
}

func (h *helper) listen(conn *net.UnixConn, port Port) error {
	if h.ports[port] == nil {
		opened, err := open(port)
		if err != nil {
			return err
		}
		h.ports[port] = opened
	}
	raw, err := h.ports[port].SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	if err := raw.Control(func(fd uintptr) { sendErr = send(conn, reply{}, int(fd)) }); err != nil {
		return err
	}
	return sendErr
}

func open(port Port) (socket, error) {
	if port.UDP {
		return net.ListenUDP("udp4", &net.UDPAddr{Port: port.Number})
	}
	return net.ListenTCP("tcp4", &net.TCPAddr{Port: port.Number})
}

func (h *helper) keepOnly(ports []Port) {
	for port, opened := range h.ports {
		if !slices.Contains(ports, port) {
			opened.Close()
			delete(h.ports, port)
		}
	}
}

func sendNewSocket(conn *net.UnixConn, ipv6 bool) error {
	family := syscall.AF_INET
	if ipv6 {
		family = syscall.AF_INET6
	}
	fd, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	return send(conn, reply{}, fd)
}
