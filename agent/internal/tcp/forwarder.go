package tcp

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// ForwarderGrace is how long an engine's port forwarder may take to hang up when nothing is behind it.
const ForwarderGrace = 150 * time.Millisecond

// StaysOpen fails if a new connection is closed within grace, as a forwarder does when nothing is behind it.
func StaysOpen(conn net.Conn, grace time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(grace)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the connection was closed at once: %w", err)
	}
	return nil
}
