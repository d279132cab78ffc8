package sockets

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/metacircular/mcp/bus"
)

const (
	// startTime is how long a helper has to begin listening, and to answer.
	startTime = 30 * time.Second
	startPoll = 5 * time.Millisecond
)

// A Client is the agent's connection to a helper.
type Client struct {
	conn    *net.UnixConn
	answers chan answer
	done    chan struct{}
	asking  sync.Mutex
}

type answer struct {
	reply
	file *os.File
}

// WasUsed reports whether a helper may be listening in a folder.
func WasUsed(folder string) bool {
	_, err := os.Lstat(filepath.Join(folder, socketName))
	return err == nil
}

// Connect waits for the helper that has a folder to answer.
func Connect(ctx context.Context, folder string) (*Client, error) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	address := &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)} // the real path may be too long for one
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	for {
		conn, err := net.DialUnix("unixpacket", nil, address)
		if err == nil {
			c := &Client{conn: conn, answers: make(chan answer, 1), done: make(chan struct{})}
			go c.read() // it ends with Close
			return c, nil
		}
		if !bus.Sleep(ctx, startPoll) {
			return nil, fmt.Errorf("the helper container does not answer: %w", err)
		}
	}
}

// Close leaves the helper running.
func (c *Client) Close() { c.conn.Close() }

// Done is closed once the helper has gone, or after Close.
func (c *Client) Done() <-chan struct{} { return c.done }

func (c *Client) read() {
	defer close(c.done)
	text, control := make([]byte, 4<<10), make([]byte, syscall.CmsgSpace(4))
	for {
		n, controlSize, _, _, err := c.conn.ReadMsgUnix(text, control)
		if err != nil {
			return
		}
		var a answer
		a.file, _ = Attached(control[:controlSize]) // using a nil file is an error
		if err := json.Unmarshal(text[:n], &a.reply); err != nil {
			a.Error = err.Error()
		}
		c.answers <- a
	}
}

// Attached returns the socket in the control data of a message, or nil if that has none.
func Attached(control []byte) (*os.File, error) {
	messages, _ := syscall.ParseSocketControlMessage(control) // what cannot be read has none
	if len(messages) == 0 {
		return nil, nil
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), nil
}

var errGone = errors.New("the helper container has gone")

func (c *Client) ask(req request) (answer, error) {
	c.asking.Lock()
	defer c.asking.Unlock()
	text, _ := json.Marshal(req)
	if _, err := c.conn.Write(text); err != nil {
		return answer{}, errGone
	}
	select {
	case a := <-c.answers:
		if a.Error != "" {
			return a, errors.New(a.Error)
		}
		return a, nil
	case <-c.done:
	case <-time.After(startTime):
		c.Close()
	}
	return answer{}, errGone
}

// Listen returns the socket of a port, which the helper opens unless it has it.
func (c *Client) Listen(port Port) (*os.File, error) {
	a, err := c.ask(request{Op: "listen", Ports: []Port{port}})
	return a.file, err
}

// KeepOnly has the helper close its other ports.
func (c *Client) KeepOnly(ports []Port) error {
	_, err := c.ask(request{Op: "keep", Ports: ports})
	return err
}

// Claim sets the addresses that the helper has on a subnet beside its own. It returns the number of its interface there.
func (c *Client) Claim(subnet netip.Prefix, ips []netip.Addr) (iface int, _ error) {
	a, err := c.ask(request{Op: "claim", Subnet: subnet, IPs: ips})
	return a.Interface, err
}

// Socket returns a new TCP socket, for Dial.
func (c *Client) Socket(ipv6 bool) (*os.File, error) {
	a, err := c.ask(request{Op: "socket", IPv6: ipv6})
	return a.file, err
}

// Addresses returns those of the helper's network, its loopback first.
func (c *Client) Addresses() ([]netip.Addr, error) {
	a, err := c.ask(request{Op: "addresses"})
	return a.IPs, err
}

// Dial connects a socket to an address of its own network, which answers at once. It closes the file.
func Dial(socket *os.File, to netip.AddrPort) (net.Conn, error) {
	defer socket.Close()
	var address syscall.Sockaddr = &syscall.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if to.Addr().Is4() {
		address = &syscall.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	fd, limit := int(socket.Fd()), syscall.Timeval{Sec: 3} // for an app whose queue is full
	if err := syscall.SetsockoptTimeval(fd, syscall.SOL_SOCKET, syscall.SO_SNDTIMEO, &limit); err != nil {
		return nil, err
	}
	if err := syscall.Connect(fd, address); err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}
