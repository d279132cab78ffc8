//go:build !linux

package runtime

import "syscall"

// ChildAttr puts a child in a process group of its own. Only Linux can signal an orphan.
func ChildAttr(syscall.Signal) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
