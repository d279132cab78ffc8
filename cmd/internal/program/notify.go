package program

import (
	"strconv"

	"github.com/coreos/go-systemd/v22/daemon"
)

// NotifyReady tells systemd, if that started the program, that it serves.
func NotifyReady() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) } // systemd reports one that never comes

// NotifySuccessor tells it which process to watch from now on.
func NotifySuccessor(pid int) { _, _ = daemon.SdNotify(false, "MAINPID="+strconv.Itoa(pid)) }
