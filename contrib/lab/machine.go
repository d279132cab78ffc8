package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// A Machine is one host of a lab.
type Machine struct {
	Name, IP, IPv6 string
	// Dir is the machine's own, and has the same path inside and outside it.
	Dir string
	// Router is set for one behind NAT, and is also a client in its LAN.
	Router *Machine

	t       testing.TB
	lab     *Lab
	network *namespace
	uplink  string   // its port on the lab's bridge
	init    *Process // while it is on
	initPID int
}

func (l *Lab) newMachine(name string) *Machine {
	l.machines++
	m := &Machine{Name: name, IP: fmt.Sprintf("%s.%d", l.subnet, l.machines), IPv6: fmt.Sprintf("2001:db8::%d", l.machines),
		Dir: filepath.Join(l.dir, name), t: l.t, lab: l}
	Check(l.t, os.MkdirAll(m.Dir, 0o755))
	return m
}

// bootScript gives a machine its own /var/lib, /srv and engine settings, which
// last, and a /run that does not.
const bootScript = `echo "$1" >/proc/sys/kernel/hostname; cd "$2"
for dir in run dev/shm; do mount -t tmpfs tmpfs /$dir; done
for dir in var/lib srv opt etc/containers; do mkdir -p $dir; [ ! -d /$dir ] || mount --bind $dir /$dir; done
nft flush ruleset
for link in $(ip -o link show type bridge | cut -d: -f2); do ip link del $link; done
echo booted; exec catatonit -P`

// Boot turns a machine on that has had a PowerCut.
func (m *Machine) Boot() {
	m.t.Helper()
	m.Write("etc/containers/containers.conf", containersConf)
	m.Write("etc/containers/registries.conf", registriesConf)
	m.Write("etc/containers/policy.json", policyJSON)
	init := m.Start("init", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "sh", "-ec", bootScript, "sh", m.Name, m.Dir)
	init.Await("booted")
	m.init, m.initPID = init, childOf(m.t, init.cmd.Process.Pid)
	m.t.Cleanup(m.PowerCut)
}

// PowerCut kills everything on the machine at once.
func (m *Machine) PowerCut() {
	if m.init != nil {
		Check(m.t, syscall.Kill(m.initPID, syscall.SIGKILL))
		m.init.Wait()
		m.init = nil
	}
}

// Command prepares a command on the machine.
func (m *Machine) Command(args ...string) *exec.Cmd {
	if strings.HasPrefix(args[0], "mcp") {
		args = append([]string{Bin(m.t, args[0])}, args[1:]...)
	}
	// Not ip netns exec: that mounts /sys anew, and runc then finds no cgroups.
	switch {
	case m.init != nil:
		args = append([]string{"nsenter", "--target", strconv.Itoa(m.initPID), "--net", "--pid", "--mount", "--uts", "--wdns=" + m.Dir}, args...)
	case m.network != nil:
		args = append([]string{"nsenter", "--net=" + m.network.path()}, args...)
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = m.Dir, m.Env(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Env returns the environment of the machine's programs, which has nothing of the user's but PATH, after the lab's programs.
func (m *Machine) Env() []string {
	return []string{"PATH=" + Bin(m.t, "") + ":" + os.Getenv("PATH"), "HOME=" + m.Dir, "TMPDIR=" + m.Dir, "GORACE=atexit_sleep_ms=0"}
}

// Run runs a command on the machine.
func (m *Machine) Run(args ...string) Result {
	m.t.Helper()
	return Run(m.t, m.Command(args...))
}

// Must runs a command that must succeed, and returns its output.
func (m *Machine) Must(args ...string) string {
	m.t.Helper()
	return m.Run(args...).OK()
}

// Write writes a file under Dir, and returns its path.
func (m *Machine) Write(name, content string) string {
	m.t.Helper()
	path := filepath.Join(m.Dir, name)
	Check(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(m.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
