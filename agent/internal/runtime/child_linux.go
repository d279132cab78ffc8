package runtime

import "syscall"

// ChildAttr puts a child in a process group of its own, and has it sent orphaned if its parent dies.
func ChildAttr(orphaned syscall.Signal) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: orphaned}
}
