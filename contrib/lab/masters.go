package lab

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/metacircular/mcp/subjects"
)

func (c *Cluster) master(m *Machine, name string) *Daemon {
	dir := filepath.Join(m.Dir, name)
	return &Daemon{Machine: m, Dir: dir, Config: filepath.Join(dir, "mcp-master.toml"), Env: c.Master.Env, program: "mcp-master", ready: "master ready"}
}

// Backup takes one on a master, and returns its path.
func (c *Cluster) Backup(d *Daemon, flags ...string) string {
	c.t.Helper()
	path := filepath.Join(d.Machine.Dir, "mcp.backup")
	d.Machine.Must(append([]string{"mcp-master", "backup", path, "--config", d.Config}, flags...)...)
	return path
}

// Restore makes a master from a backup, and does not start it.
func (c *Cluster) Restore(m *Machine, backup string, flags ...string) *Daemon {
	c.t.Helper()
	d := c.master(m, "restored")
	m.Must(append([]string{"mcp-master", "restore", backup, "--dir", d.Dir}, flags...)...)
	return d
}

// Grow makes three masters of one, by the manual's commands, and returns them once all are in step.
// It waits until the given nodes have the new addresses, without which they could not outlast the first master.
func (c *Cluster) Grow(second, third *Machine, nodes ...*Node) []*Daemon {
	c.t.Helper()
	first := c.Master.Machine
	backup := c.Backup(c.Master)
	c.Master.Stop()
	first.Must("mcp-master", "grow", "--config", c.Master.Config, "--peer", second.IP, "--peer", third.IP)
	all := []*Daemon{c.Master, c.JoinMaster(second, 2, backup, first, third), c.JoinMaster(third, 3, backup, first, second)}
	for _, d := range all {
		d.Start()
	}
	c.AwaitMasters()
	for _, n := range nodes {
		Await(c.t, func() error {
			fleet, err := os.ReadFile(filepath.Join(n.Dir, "fleet.json"))
			return cmp.Or(err, Has(string(fleet), second.Addr(9556), third.Addr(9556)))
		})
	}
	return all
}

// JoinMaster makes one of three masters, and does not start it.
func (c *Cluster) JoinMaster(m *Machine, member int, backup string, a, b *Machine) *Daemon {
	c.t.Helper()
	d := c.master(m, "master")
	m.Must("mcp-master", "join", backup, "--dir", d.Dir, "--member", strconv.Itoa(member), "--address", m.IP, "--listen", m.IP, "--peer", a.IP, "--peer", b.IP)
	return d
}

// AwaitMasters waits until three are in step, and returns the index of the leader.
func (c *Cluster) AwaitMasters() (leader int) {
	c.t.Helper()
	Await(c.t, func() error {
		var members []subjects.Member
		result := c.Run("master", "list", "--json")
		if err := cmp.Or(result.Err(), json.Unmarshal([]byte(result.Stdout), &members)); err != nil {
			return err
		}
		var statuses []string
		for _, m := range members {
			statuses = append(statuses, m.Status)
		}
		leader = slices.Index(statuses, "leader")
		return Same("the masters", slices.Sorted(slices.Values(statuses)), "[leader standby standby]")
	})
	return leader
}
