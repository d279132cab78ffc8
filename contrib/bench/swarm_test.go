package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A duel is Swarm and mcp on the same engines, or mcp and an engine alone. One machine has the manager, the master and the edge.
type duel struct {
	run
	*lab.Cluster
	manager *lab.Engine
	workers [2]*lab.Node
	engines [2]*lab.Engine
	public  *lab.Browser
	plain   *http.Client
	api     *client.Client // of the first worker
	image   string
	// starting keeps probes off a new bridge until its link is up, as mcp does. ARP would cost them a second.
	starting atomic.Bool
}

func againstSwarm(r run) {
	d := newDuel(r, lab.Docker)
	d.startSwarm()
	var swarm, swarmKill series
	mcp, mcpKill := d.againstEngine(func(i int) {
		name, probe := fmt.Sprint("s", i), d.onWorker(0, 8100+i)
		swarm = append(swarm, d.untilServed(probe, "", func() { d.createService(name, 8100+i) }))
		swarmKill = append(swarmKill, d.kill(name+".*", probe, func() {}))
		d.manager.Must("service", "rm", name)
		lab.Await(r, func() error { return lab.Same("what is left", d.engines[0].Containers(name+".*"), "[]") })
	})
	r.report("deploy to 200: Swarm", "ms", swarm)
	r.report("deploy to 200: mcp", "ms", mcp, "Swarm", swarm)
	r.report("kill -9 to 200: Swarm", "ms", swarmKill)
	r.report("kill -9 to 200: mcp", "ms", mcpKill, "Swarm", swarmKill)

	d.createService("lost", 8200)
	d.deploy("lost")
	d.Must("node", "uncordon", d.workers[1].Name)
	d.manager.Must("node", "update", "--availability", "active", d.workers[1].Name)
	swarm, mcp = nil, nil
	for i := range size(r, 3, 1) {
		s, m := d.loseNode(i % 2)
		swarm, mcp = append(swarm, s/1000), append(mcp, m/1000)
	}
	r.report("node killed to 200: Swarm", "s", swarm)
	r.report("node killed to 200: mcp", "s", mcp, "Swarm", swarm)
}

func againstPodman(r run) { newDuel(r, lab.Podman).againstEngine() }

// againstEngine returns mcp's times to deploy and to recover. Other contenders take their turns beside it.
func (d *duel) againstEngine(others ...func(round int)) (mcp, mcpKill series) {
	var bare, apart, apartKill series
	interleave(size(d.run, 11, 1), append(others,
		func(i int) {
			bare = append(bare, d.bare(8000+i, ""))
			d.removeBare()
		},
		func(i int) {
			apart = append(apart, d.bare(8050+i, "apart"))
			apartKill = append(apartKill, d.kill("bare", d.onWorker(0, 8050+i), d.startAgain))
			d.removeBare()
			d.engines[0].Must("network", "rm", "apart")
		},
		func(i int) {
			name := fmt.Sprint("m", i)
			mcp = append(mcp, d.untilServed(d.onEdge(name), "", func() { d.deploy(name) }))
			mcpKill = append(mcpKill, d.kill(name+"-*", d.onEdge(name), func() {}))
			d.Must("undeploy", name)
		})...)
	d.report("create and start to 200: the engine", "ms", bare)
	d.report("  with a network of its own", "ms", apart, "the engine", bare)
	d.report("deploy to 200: mcp", "ms", mcp, "the engine with a network", apart)
	d.report("kill -9 to 200: the engine with a network", "ms", apartKill)
	d.report("kill -9 to 200: mcp", "ms", mcpKill, "the engine with a network", apartKill)
	return mcp, mcpKill
}

func (d *duel) removeBare() {
	_, err := d.api.ContainerRemove(d.Context(), "bare", client.ContainerRemoveOptions{Force: true})
	lab.Check(d, err)
}

func newDuel(r run, kind string) *duel {
	l := lab.New(r)
	front := l.Machine("front")
	// A packet that comes while a container's network is half made is dropped, and TCP would wait a second to repeat it.
	impatient := func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		return l.Outside.Dial(ctx, network, address)
	}
	d := &duel{run: r, Cluster: l.Cluster(front), image: l.Push("app:v1", "one"),
		plain: &http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: impatient, DisableKeepAlives: true}}}
	d.public = d.Browser(d.Join(front, lab.NodeOptions{Role: subjects.RoleEdge}))
	d.public.Timeout = time.Second
	for i, name := range []string{"one", "two"} {
		m := l.Machine(name)
		d.engines[i] = m.Engine(kind)
		d.engines[i].Must("pull", d.image)
		d.workers[i] = d.Join(m, lab.NodeOptions{Engine: d.engines[i]})
	}
	var err error
	d.api, err = client.New(client.WithHost(d.engines[0].Socket))
	lab.Check(r, err)
	r.Cleanup(func() { d.api.Close() })
	d.Must("node", "cordon", "two")
	return d
}

func (d *duel) startSwarm() {
	front := d.Master.Machine
	d.manager = front.Engine(lab.Docker)
	d.manager.Must("swarm", "init", "--advertise-addr", front.IP, "--availability", "drain")
	for i, engine := range d.engines {
		engine.Must("swarm", "join", "--token", d.manager.Must("swarm", "join-token", "-q", "worker"), front.Addr(2377))
		quickenARP(d.workers[i].Machine)
	}
	d.manager.Must("node", "update", "--availability", "pause", "two")
}

// quickenARP spares Swarm the second that a request would lose if it came before its container's link is up.
func quickenARP(m *lab.Machine) {
	m.Must("sh", "-c", "echo 20 >/proc/sys/net/ipv4/neigh/docker0/retrans_time_ms")
}

func (d *duel) deploy(name string) {
	d.Deploy(fmt.Sprintf("name = %q\n[[components]]\nname = \"web\"\nimage = %q\n[[components.routes]]\nhostname = \"%[1]s.example.com\"\npublic = true", name, d.image)).OK()
}

// createService publishes in host mode, which needs no IPVS and has no proxy in its way.
func (d *duel) createService(name string, port int) {
	d.manager.Must("service", "create", "--quiet", "--detach", "--no-resolve-image", "--name", name, "--endpoint-mode", "dnsrr", "--restart-delay", "0s",
		"--env", "PORT=80", "--publish", fmt.Sprintf("mode=host,published=%d,target=80", port), d.image)
}

// A probe returns which run of the app answers.
type probe func() (string, error)

func (d *duel) onEdge(name string) probe {
	return func() (string, error) { return d.public.Fetch("https://" + name + ".example.com/run") }
}

func (d *duel) onWorker(i, port int) probe {
	return func() (string, error) {
		if d.starting.Load() {
			return "", errors.New("it is starting")
		}
		return lab.Body(d.plain.Get("http://" + d.workers[i].Machine.Addr(port) + "/run"))
	}
}

func (d *duel) current(p probe) (run string) {
	lab.Await(d, func() (err error) { run, err = p(); return err })
	return run
}

// untilServed returns the milliseconds from the start of do until another run than old answers.
func (d *duel) untilServed(p probe, old string, do func()) float64 {
	var doing sync.WaitGroup
	defer doing.Wait()
	return millis(func() {
		doing.Go(do)
		for deadline := time.Now().Add(lab.Patience); ; time.Sleep(5 * time.Millisecond) {
			if run, err := p(); err == nil && run != old {
				return
			} else if time.Now().After(deadline) {
				d.Errorf("nothing answered: %v", err)
				return
			}
		}
	})
}

// bare uses the engine's API, with no command line. It makes a network, as mcp does for each service, if one is named.
func (d *duel) bare(port int, own string) float64 {
	inner := network.MustParsePort("80/tcp")
	return d.untilServed(d.onWorker(0, port), "", func() {
		d.starting.Store(true)
		defer d.starting.Store(false)
		if own != "" {
			_, err := d.api.NetworkCreate(d.Context(), own, client.NetworkCreateOptions{Driver: "bridge"})
			lab.Check(d, err)
		}
		_, err := d.api.ContainerCreate(d.Context(), client.ContainerCreateOptions{Name: "bare",
			Config:     &container.Config{Image: d.image, Env: []string{"PORT=80"}, ExposedPorts: network.PortSet{inner: {}}},
			HostConfig: &container.HostConfig{NetworkMode: container.NetworkMode(own), PortBindings: network.PortMap{inner: {{HostPort: strconv.Itoa(port)}}}}})
		lab.Check(d, err)
		_, err = d.api.ContainerStart(d.Context(), "bare", client.ContainerStartOptions{})
		lab.Check(d, err)
	})
}

// startAgain is the least that any supervisor must do.
func (d *duel) startAgain() {
	d.starting.Store(true)
	defer d.starting.Store(false)
	select {
	case <-d.api.ContainerWait(d.Context(), "bare", client.ContainerWaitOptions{}).Result:
	case <-time.After(lab.Patience):
	}
	_, err := d.api.ContainerStart(d.Context(), "bare", client.ContainerStartOptions{})
	lab.Check(d, err)
}

func (d *duel) kill(pattern string, p probe, then func()) float64 {
	time.Sleep(300 * time.Millisecond) // for the deploy's last work
	pid := d.engines[0].Must("inspect", "--format", "{{.State.Pid}}", d.engines[0].Containers(pattern)[0])
	old := d.current(p)
	return d.untilServed(p, old, func() {
		d.workers[0].Machine.Must("sh", "-c", "kill -9 "+pid)
		then()
	})
}

// loseNode cuts off and kills the worker that has the service of both, and afterwards brings it back.
func (d *duel) loseNode(i int) (swarm, mcp float64) {
	m := d.workers[i].Machine
	d.current(d.onWorker(i, 8200))
	old := d.current(d.onEdge("lost"))
	slowly := func(p probe) probe { // or the probes would take a core
		return func() (string, error) { time.Sleep(20 * time.Millisecond); return p() }
	}
	d.public.Timeout = 200 * time.Millisecond
	time.Sleep(rand.N(size(d.run, 5*time.Second, 1))) // to any point between heartbeats
	m.Sever()
	var waiting sync.WaitGroup
	waiting.Go(func() { swarm = d.untilServed(slowly(d.onWorker(1-i, 8200)), "", func() {}) })
	mcp = d.untilServed(slowly(d.onEdge("lost")), old, m.PowerCut)
	waiting.Wait()
	d.public.Timeout = time.Second

	m.Heal()
	m.Boot()
	d.engines[i].Start()
	d.workers[i].Start()
	quickenARP(m)
	d.AwaitNode(m.Name, subjects.NodeHealthy)
	lab.Await(d, func() error {
		return cmp.Or(lab.Same("Swarm's nodes", d.manager.Must("node", "ls", "--format", "{{.Status}}"), "Ready\nReady\nReady"), lab.Same("what is left", d.engines[i].Containers("lost-*"), "[]"))
	})
	return swarm, mcp
}
