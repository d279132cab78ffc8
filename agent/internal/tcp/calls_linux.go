package tcp

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// No signal interrupts these calls, since none of them waits.

func read(fd uintptr, b []byte) (int, error)  { return call(unix.SYS_RECVFROM, fd, b, 0) }
func write(fd uintptr, b []byte) (int, error) { return call(unix.SYS_SENDTO, fd, b, unix.MSG_NOSIGNAL) }

func peek(fd uintptr) error {
	var b [1]byte
	_, err := call(unix.SYS_RECVFROM, fd, b[:], unix.MSG_PEEK)
	return err
}

func call(number, fd uintptr, b []byte, flags uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(number, fd, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// RoundTrip returns the shortest round trip that the kernel has seen, or 0 if the connection is closed.
func (c *Conn) RoundTrip() (shortest time.Duration) {
	_ = c.raw.Control(func(fd uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			shortest = time.Duration(info.Min_rtt) * time.Microsecond
		}
	})
	return shortest
}
