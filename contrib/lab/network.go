package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// Machine adds a machine with a public address.
func (l *Lab) Machine(name string) *Machine {
	m := l.newMachine(name)
	if l.isolated {
		m.plugIn()
		m.Boot()
	}
	return m
}

// BehindNAT adds a machine behind a router of its own, which masquerades and lets no connection in.
func (l *Lab) BehindNAT(name string) *Machine {
	router := l.newMachine(name + "-nat")
	router.plugIn()
	return l.behind(router, name)
}

func (l *Lab) behind(router *Machine, name string) *Machine {
	m := l.newMachine(name)
	m.Router = router
	m.IP, m.IPv6, m.uplink, m.network = "192.168.1.2", "", router.uplink, newNamespace(l.t)
	m.configure("link add eth0 type veth peer name lan netns "+router.network.path(), "addr add "+m.IP+"/24 dev eth0",
		"link set eth0 up", "route add default via 192.168.1.1")
	router.configure("addr add 192.168.1.1/24 dev lan", "link set lan up")
	router.Must("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
	router.Firewall(`chain post { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }
		chain pass { type filter hook forward priority 0; iifname "eth0" ct state new drop; }`)
	m.Boot()
	return m
}

func (m *Machine) plugIn() {
	outside := m.lab.Outside
	m.network, m.uplink = newNamespace(m.t), fmt.Sprintf("port%d", m.lab.machines)
	m.configure("link add eth0 type veth peer name "+m.uplink+" netns "+outside.network.path(), "addr add "+m.IP+"/24 dev eth0",
		"addr add "+m.IPv6+"/64 dev eth0 nodad", "link set eth0 up", "route add default via "+outside.IP)
	outside.configure("link set " + m.uplink + " up")
	m.Heal()
}

// configure runs commands of ip in the machine's network.
func (m *Machine) configure(commands ...string) {
	m.t.Helper()
	cmd := m.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader("link set lo up\n" + strings.Join(commands, "\n") + "\n")
	Run(m.t, cmd).OK()
}

// Sever silently drops all of the machine's traffic: its link stays up.
func (m *Machine) Sever() { m.lab.Outside.configure("link set " + m.uplink + " nomaster") }

// Heal undoes Sever.
func (m *Machine) Heal() { m.lab.Outside.configure("link set " + m.uplink + " master br0") }

// Firewall replaces the chains of the lab's own nftables table on the machine.
func (m *Machine) Firewall(chains string) {
	m.t.Helper()
	if m.network == nil {
		m.t.Fatal("a machine on loopback has no firewall of its own")
	}
	cmd := m.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader("table ip lab\ndelete table ip lab\ntable ip lab {\n" + chains + "\n}\n")
	Run(m.t, cmd).OK()
}

// Dial connects from the machine to IP:PORT.
func (m *Machine) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil { // a name would be dialled from another thread
		return nil, err
	}
	err = m.network.do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a TCP port on the machine until the test ends.
func (m *Machine) Listen(address string) (ln net.Listener) {
	m.t.Helper()
	Check(m.t, m.network.do(func() (err error) {
		ln, err = net.Listen("tcp", address)
		return err
	}))
	m.t.Cleanup(func() { ln.Close() })
	return ln
}

// Addr returns the machine's IP with a port.
func (m *Machine) Addr(port int) string { return fmt.Sprintf("%s:%d", m.IP, port) }

// EnterNetwork returns a command that runs the program named after it in the machine's network.
func (m *Machine) EnterNetwork() []string { return []string{"nsenter", "--net=" + m.network.path()} }

// ListenUDP opens a UDP port on the machine until the test ends.
func (m *Machine) ListenUDP(address string) *net.UDPConn {
	m.t.Helper()
	var socket net.PacketConn
	Check(m.t, m.network.do(func() (err error) {
		socket, err = net.ListenPacket("udp", address)
		return err
	}))
	m.t.Cleanup(func() { socket.Close() })
	return socket.(*net.UDPConn)
}
