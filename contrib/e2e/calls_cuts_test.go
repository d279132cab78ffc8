package e2e

import (
	"fmt"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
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
	}{
		{"before joining", "setup", false},
		{"after joining", "setup", true},
		{"before leaving", "teardown", false},
		{"after leaving", "teardown", true},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			f := newCallingFleet(t, lab.Podman)
			f.Deploy(f.server("db", "far", "db", portRoute("tcp", 5432, `from = ["app", "other", "next"]`))).OK()
			f.Deploy(f.server("app", "near", "app", "health.tcp = 5432")).OK()
			f.awaitCall(t, "app", "db", "db")
			started := func(pattern string) string {
				return f.engine.Must("inspect", "--format", "{{.State.StartedAt}}", f.engine.Containers(pattern)[0])
			}
			appStarted := started("app-*")
			other := f.server("other", "near", "other", "health.tcp = 5432")

			killPodmanIn(f.near.Machine, tt.step, tt.afterIt)
			f.Deploy(other) // one of these two is cut short
			f.Run("undeploy", "other")
			f.engine.Wait()
			f.engine.Start()

			lab.Await(t, func() error { return f.Deploy(other).Err() })
			f.awaitCall(t, "other", "db", "db")
			f.awaitCall(t, "app", "db", "db")
			f.Must("undeploy", "other")
			lab.Lacks(t, f.engine.Must("network", "ls"), "other")
			f.awaitCall(t, "app", "db", "db")

			// What podman has kept of the old helper costs nothing more, whoever gets the subnet next.
			helperStarted := started("mcp-calls-*")
			for _, name := range []string{"other", "next"} {
				f.Deploy(f.server(name, "near", name, "health.tcp = 5432")).OK()
				f.awaitCall(t, name, "db", "db")
				f.Must("undeploy", name)
			}
			f.awaitCall(t, "app", "db", "db")
			lab.Equal(t, "the start of the new helper", started("mcp-calls-*"), helperStarted)
			lab.Equal(t, "the start of the app", started("app-*"), appStarted)
		})
	}
}
