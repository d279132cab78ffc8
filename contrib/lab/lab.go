// Package lab runs mcp's real programs on several machines that share one Linux
// host. It is for this repository's tests and benchmarks, and its API is no part
// of mcp's compatibility promise.
//
// In a lab from New each machine has its own network, process and mount
// namespaces, and the host's network is never touched. In one from Local each is
// an address on loopback, which needs no root and runs no container. Either way
// everything ends with the test.
package lab

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
)

// A Lab is some machines on one network.
type Lab struct {
	// Outside is where operators and the public are.
	Outside *Machine

	t        testing.TB
	dir      string
	isolated bool
	subnet   string // the first three numbers of every address
	machines int
	registry *registry
}

// New returns a lab of namespaces, whose network stands for the internet.
func New(t testing.TB) *Lab {
	Slow(t)
	if os.Geteuid() != 0 {
		LeaveOut(t, "network namespaces need root")
	}
	Need(t, "podman", "runc", "ip", "nft", "iptables", "nsenter", "unshare", "catatonit", "busybox")
	l := newLab(t, "198.51.100")
	l.isolated = true
	l.Outside = l.newMachine("outside")
	l.Outside.network = newNamespace(t)
	// A bridge with no address of its own takes the lowest of its ports', so a new machine could outdate the others' ARP entries.
	l.Outside.configure("link add br0 address 02:00:00:00:00:01 type bridge",
		"addr add "+l.Outside.IP+"/24 dev br0", "addr add "+l.Outside.IPv6+"/64 dev br0 nodad", "link set br0 up")
	return l
}

// Local returns a lab on loopback.
func Local(t testing.TB) *Lab {
	l := newLab(t, fmt.Sprintf("127.%d.%d", 1+rand.N(254), rand.N(256)))
	l.Outside = l.newMachine("outside")
	return l
}

func newLab(t testing.TB, subnet string) *Lab {
	t.TempDir() // the first call sets when they are all deleted, and that must come after the lab's programs have ended
	// Not t.TempDir: a socket's path holds only about 100 bytes.
	dir, err := os.MkdirTemp("", "lab")
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return &Lab{t: t, dir: dir, subnet: subnet}
}

// Slow leaves a test out of a run with -short.
func Slow(t testing.TB) {
	if testing.Short() {
		LeaveOut(t, "it is too slow for -short")
	}
}

// Need leaves a test out if a program is missing.
func Need(t testing.TB, programs ...string) {
	for _, name := range programs {
		if _, err := exec.LookPath(name); err != nil {
			LeaveOut(t, name+" is not installed")
		}
	}
}

// LeaveOut ends a test that this machine cannot run. That is a failure with
// CI=true, and otherwise goes into the list that make test prints.
func LeaveOut(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("with CI=true no test may be left out: %s", reason)
	}
	if path := os.Getenv("MCP_LEFT_OUT"); path != "" {
		list, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
		Check(t, err)
		defer list.Close()
		fmt.Fprintf(list, "%s: %s\n", t.Name(), reason)
	}
	t.Skip("LEFT OUT:", reason)
}
