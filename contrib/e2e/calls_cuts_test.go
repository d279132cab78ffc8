package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// netavark is the program that podman runs to put a container on a network ("setup") or take it off ("teardown").
const netavark = "/usr/lib/podman/netavark"

// cuttingNetavark kills podman once, in the given step for the call helper. It does the step first if it is told to.
const cuttingNetavark = `#!/bin/sh
input=$(cat)
case "$* $input" in *" %s "*mcp-calls-*)
	if rm /run/cut 2>/dev/null; then
		if %t; then printf %%s "$input" | /opt/netavark "$@" >/dev/null; fi
		kill -9 $PPID
		exit 1
	fi
esac
printf %%s "$input" | /opt/netavark "$@"
`

func killPodmanIn(m *lab.Machine, step string, afterIt bool) {
	script := m.Write("cutting-netavark", fmt.Sprintf(cuttingNetavark, step, afterIt))
	m.Must("sh", "-ec", `cp "$1" /opt/netavark; chmod +x "$2"; mount --bind "$2" "$1"; touch /run/cut`, "sh", netavark, script)
}

func TestCallsOutliveAPodmanThatDiesWhileItChangesTheHelpersNetworks(t *testing.T) {
	t.Parallel()
	tests := []struct {
		name    string
		step    string
		afterIt bool
		// leavesRules says that podman keeps the network's firewall rules, which the manual lists as a limit.
		leavesRules bool
	}{
		{name: "before joining", step: "setup"},
		{name: "after joining", step: "setup", afterIt: true},
		{name: "before leaving", step: "teardown", leavesRules: true},
		{name: "after leaving", step: "teardown", afterIt: true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			f := newCallingFleet(t, lab.Podman)
			caller := func(name string) string { return f.server(name, "near", name, "health.tcp = 5432") }
			started := func(pattern string) string {
				return f.engine.Must("inspect", "--format", "{{.State.StartedAt}}", f.engine.Containers(pattern)[0])
			}
			f.Deploy(f.server("db", "far", "db", portRoute("tcp", 5432, `from = ["app", "other", "next"]`))).OK()
			f.Deploy(caller("app")).OK()
			f.awaitCall(t, "app", "db", "db")
			appStarted := started("app-*")

			killPodmanIn(f.near.Machine, tt.step, tt.afterIt)
			f.Deploy(caller("other")) // one of these two is cut short
			f.Run("undeploy", "other")
			f.engine.Wait()
			f.engine.Start()
			lab.Await(t, func() error {
				return lab.Same("finding what other left", strings.Contains(f.engine.Must("network", "ls"), "other"), false)
			})
			f.awaitCall(t, "app", "db", "db")
			f.AwaitNode("near", subjects.NodeHealthy)
			helperStarted := started("mcp-calls-*")

			if tt.leavesRules {
				f.Deploy(caller("other")).OK()
				f.Must("undeploy", "other")
			}
			// An address that podman has kept for the old helper is in nobody's way, whoever gets the subnet next.
			for _, name := range []string{"other", "next"} {
				f.Deploy(caller(name)).OK()
				f.awaitCall(t, name, "db", "db")
				f.Must("undeploy", name)
			}
			f.awaitCall(t, "app", "db", "db")
			lab.Equal(t, "the start of the new helper", started("mcp-calls-*"), helperStarted)
			lab.Equal(t, "the start of the app", started("app-*"), appStarted)
		})
	}
}
