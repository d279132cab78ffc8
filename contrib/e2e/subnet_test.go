package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

func TestSubnetsUnderDockerAvoidThoseInUse(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Docker)
	f.engine.Must("network", "create", "--subnet", "172.18.0.0/24", "theirs")
	f.worker.Machine.Must("ip", "route", "add", "172.19.4.0/24", "dev", "lo")

	f.Deploy(service("notes", container("web", f.lab.Push("app:v1", "one")), `network = "shared"`)).OK()
	gateways := f.engine.Must("inspect", "--format", "{{range .NetworkSettings.Networks}}{{.Gateway}} {{end}}", f.engine.Containers("*notes*")[0])
	lab.Equal(t, "gateways", gateways, "172.20.0.1 172.21.0.1")
	now := strconv.FormatInt(time.Now().Unix()+1, 10)
	removed := f.engine.Must("events", "--since", "1", "--until", now, "--filter", "type=network", "--filter", "event=destroy")
	lab.Equal(t, "networks made only to be removed", removed, "")
}

// Docker panics at every start after it has died in the removal of a network whose gateway it chose.
func TestDockerStartsAfterAPowerCutInANetworksRemoval(t *testing.T) {
	t.Parallel()
	f := containerFleet(t, lab.Docker)
	machine := f.worker.Machine
	image := f.lab.Push("app:v1", "one")
	definition := service("notes", container("web", image), `network = "shared"`, publicRoute("notes.example.com"))
	f.Deploy(definition).OK()

	// A network's bridge goes in the middle of its removal.
	bridge := "br-" + f.engine.Must("network", "ls", "--quiet", "--filter", "name=shared")
	killer := machine.Start("killer", "sh", "-c", `echo watching; ip monitor link | { grep -q "^Deleted [0-9]*: $0:"; kill -9 $(cat /run/docker.pid); echo killed; }`, bridge)
	killer.Await("watching")
	f.Run("undeploy", "notes")
	killer.Await("killed")
	machine.PowerCut()

	machine.Boot()
	f.engine.Start()
	f.worker.Start()
	f.Deploy(definition).OK()
	f.public.Must(notesURL)
}
