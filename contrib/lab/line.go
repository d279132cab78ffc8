package lab

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A Line joins a home's router to the lab's network, and holds each packet back on its way.
// It does that in user space, since not every kernel has netem.
type Line struct {
	RoundTrip time.Duration
	// lostPerMille is the share of packets that it drops in each direction.
	lostPerMille atomic.Int32
}

const (
	// lineShape is the speed of a Line in each direction, and the queue before it.
	lineShape = "rate 50mbit burst 32k latency 30ms"
	// packetsOnLine is more than a Line ever carries at once.
	packetsOnLine = 8192
	longestFrame  = 1600
)

// BehindSlowLine is BehindNAT with a line of 50 Mbit/s that takes a time to cross.
func (l *Lab) BehindSlowLine(name string, roundTrip time.Duration) (*Machine, *Line) {
	router, line := l.newMachine(name+"-nat"), &Line{RoundTrip: roundTrip}
	router.network, router.uplink = newNamespace(l.t), fmt.Sprintf("port%d", l.machines)
	near, far := router.openTap("eth0"), l.Outside.openTap(router.uplink)

	var carrying sync.WaitGroup
	carrying.Go(func() { line.carry(near, far) })
	carrying.Go(func() { line.carry(far, near) })
	l.t.Cleanup(func() {
		near.Close()
		far.Close()
		carrying.Wait()
	})

	router.configure("addr add "+router.IP+"/24 dev eth0", "link set eth0 up", "route add default via "+l.Outside.IP)
	l.Outside.configure("link set " + router.uplink + " up")
	router.Must("sh", "-c", "tc qdisc add dev eth0 root tbf "+lineShape)
	l.Outside.Must("sh", "-c", "tc qdisc add dev "+router.uplink+" root tbf "+lineShape)
	router.Heal()
	return l.behind(router, name), line
}

// SetLoss has the line drop that share of its packets, from 0 to 1.
func (l *Line) SetLoss(share float64) { l.lostPerMille.Store(int32(share * 1000)) }

// carry passes packets one way until the taps are closed.
func (l *Line) carry(from, to *os.File) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, packetsOnLine)
	go func() {
		defer close(packets)
		dice := rand.New(rand.NewPCG(1, 2))
		for {
			data := make([]byte, longestFrame)
			n, err := from.Read(data)
			if err != nil {
				return
			}
			if dice.Int32N(1000) >= l.lostPerMille.Load() {
				packets <- packet{data[:n], time.Now().Add(l.RoundTrip / 2)}
			}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // it fails while the tap is down, and a line may lose a packet
	}
}

// openTap adds a network device whose other end is the file.
func (m *Machine) openTap(name string) *os.File {
	var fd int
	Check(m.t, m.network.do(func() (err error) {
		fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	}))
	request, err := unix.NewIfreq(name)
	Check(m.t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	Check(m.t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	return os.NewFile(uintptr(fd), name)
}
