package tcp

import (
	"syscall"
	"time"
)

func read(fd uintptr, b []byte) (int, error)  { return syscall.Read(int(fd), b) }
func write(fd uintptr, b []byte) (int, error) { return syscall.Write(int(fd), b) }

func peek(fd uintptr) error {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	return err
}

// RoundTrip is known only on Linux.
func (c *Conn) RoundTrip() time.Duration { return 0 }
