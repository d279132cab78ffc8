package datagram

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

// A Port is a socket that clients send to. Its replies leave from the address that each asked.
type Port struct {
	socket *net.UDPConn
	closed chan struct{}
	close  func()
}

// An Origin is where a datagram has come from.
type Origin struct {
	Client netip.AddrPort
	// arrival is the kernel's note of the address that the client asked. Sent with a reply, it makes that the reply's source.
	arrival string
}

// Asked returns the address that the client sent to, and the interface that it came by. It knows only those of an IPv4 socket.
func (o Origin) Asked() (ip netip.Addr, iface int) {
	var note ipv4.ControlMessage
	if err := note.Parse([]byte(o.arrival)); err != nil {
		return ip, 0
	}
	ip, _ = netip.AddrFromSlice(note.Dst)
	return ip, note.IfIndex
}

// NewPort takes a socket over, and closes it if it fails.
func NewPort(socket *net.UDPConn) (*Port, error) {
	if err := noteArrivals(socket); err != nil {
		socket.Close()
		return nil, err
	}
	p := &Port{socket: socket, closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() { close(p.closed) })
	return p, nil
}

func noteArrivals(socket *net.UDPConn) error {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO
	if socket.LocalAddr().(*net.UDPAddr).IP.To4() != nil {
		level, option = unix.IPPROTO_IP, unix.IP_PKTINFO
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var optionErr error
	if err := raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), level, option, 1) }); err != nil {
		return err
	}
	return optionErr
}

// Number returns the port's.
func (p *Port) Number() int { return p.socket.LocalAddr().(*net.UDPAddr).Port }

// Close frees the port, and ends the sessions.
func (p *Port) Close() error {
	p.close()
	return p.socket.Close()
}

// StopReading leaves what is new to another process that has the socket. Replies still go out.
func (p *Port) StopReading() { _ = p.socket.SetReadDeadline(time.Now()) } // it fails only after Close

// Run relays until Close, or until ctx ends. open is an Opener for a new client.
func (p *Port) Run(ctx context.Context, open func(from Origin, reply func([]byte)) Flow) {
	defer context.AfterFunc(ctx, func() { p.Close() })()
	clients := newSessions[Origin]()
	defer clients.close()
	data, arrival := make([]byte, maxSize), make([]byte, 128)
	for {
		n, arrivalSize, _, client, err := p.socket.ReadMsgUDPAddrPort(data, arrival)
		if errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			continue
		}
		from := Origin{client, string(arrival[:arrivalSize])}
		clients.send(from, data[:n],
			func(reply func([]byte)) Flow { return open(from, reply) },
			func(data []byte) { _, _, _ = p.socket.WriteMsgUDPAddrPort(data, []byte(from.arrival), client) })
	}
	<-p.closed
}
