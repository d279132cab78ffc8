package hop

import (
	"io"
	"net"
	"sync"
)

// Splice copies both ways until both have ended. One side's end of input is passed on, and an error ends both.
func Splice(a, b net.Conn) (fromA, fromB int64) {
	pass := func(to, from net.Conn) int64 {
		n, err := io.Copy(to, from)
		if err == nil {
			err = CloseWrite(to)
		}
		if err != nil {
			a.Close()
			b.Close()
		}
		return n
	}
	var copying sync.WaitGroup
	copying.Go(func() { fromA = pass(b, a) })
	fromB = pass(a, b)
	copying.Wait()
	return fromA, fromB
}

// CloseWrite ends a connection's output, or all of it if it cannot be half closed.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}
