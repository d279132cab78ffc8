package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A fleet is a master, a worker named rift and an edge named svc, each on its own machine.
type fleet struct {
	*lab.Cluster
	lab          *lab.Lab
	worker, edge *lab.Node
	engine       *lab.Engine // the worker's, in a lab of namespaces
	public       *lab.Browser
}

// localFleet runs plain processes on loopback.
func localFleet(t testing.TB, masterEnv ...string) *fleet {
	l := lab.Local(t)
	return newFleet(l, l.Machine("rift"), lab.NodeOptions{}, masterEnv...)
}

// containerFleet runs containers in namespaces.
func containerFleet(t testing.TB, engine string, masterEnv ...string) *fleet {
	l := lab.New(t)
	rift := l.Machine("rift")
	return newFleet(l, rift, lab.NodeOptions{Engine: rift.Engine(engine)}, masterEnv...)
}

func newFleet(l *lab.Lab, rift *lab.Machine, options lab.NodeOptions, masterEnv ...string) *fleet {
	f := &fleet{lab: l, Cluster: l.Cluster(l.Machine("hub"), masterEnv...), engine: options.Engine}
	f.worker = f.Join(rift, options)
	f.edge = f.Join(l.Machine("svc"), lab.NodeOptions{Role: subjects.RoleEdge})
	f.public = f.Browser(f.edge)
	return f
}

func onEachEngine(t *testing.T, test func(t *testing.T, engine string)) {
	t.Parallel()
	for _, engine := range []string{lab.Podman, lab.Docker} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, engine)
		})
	}
}

// service joins the parts of a definition.
func service(name string, parts ...string) string {
	return fmt.Sprintf("name = %q\n%s\n", name, strings.Join(parts, "\n"))
}

// container starts a component that runs an image.
func container(name, image string) string {
	return fmt.Sprintf("[[components]]\nname = %q\nimage = %q", name, image)
}

// process starts a component that runs the test app, which answers with version.
func process(t testing.TB, name, version string, env ...string) string {
	env = append([]string{"HOST=127.0.0.1", "VERSION=" + version}, env...)
	return fmt.Sprintf("[[components]]\nname = %q\nexec = [%q]\nenv = [\"%s\"]", name, lab.Bin(t, "testapp"), strings.Join(env, `", "`))
}

const internalRoute = "[[components.routes]]"

func publicRoute(hostname string) string {
	return fmt.Sprintf("[[components.routes]]\nhostname = %q\npublic = true", hostname)
}

// notes is the commonest definition: one process with a public route.
func notes(t testing.TB, version string) string {
	return service("notes", process(t, "web", version), publicRoute("notes.example.com"))
}

const notesURL = "https://notes.example.com"
