package bench

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/agent"
	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A dummy is a node that only talks to the master. Its link is an agent's own, and the master sends it all that it would
// send an agent. But it stores nothing and runs nothing, since thousands of agents would take both cores by themselves.
type dummy struct {
	name, address string
	leaf          *bus.Leaf

	mu       sync.Mutex
	services map[string]subjects.Observation
	changes  int
	roster   string
	nodes    int
	// zone is the version that it has had since zoneTime.
	zone     string
	zoneTime time.Time
}

// startDummy starts one that runs until the test ends.
func startDummy(c *crowd, tokenText, address string, log *slog.Logger) *dummy {
	token, err := bus.ParseToken(tokenText)
	lab.Check(c, err)
	dir := filepath.Join(c.dir, token.Node)
	_, err = agent.Join(c.Context(), dir, token)
	lab.Check(c, err)
	identity, err := tls.LoadX509KeyPair(dir+"/node.pem", dir+"/node.pem")
	lab.Check(c, err)

	d := &dummy{name: token.Node, address: address, services: map[string]subjects.Observation{}}
	config := bus.MasterTLS(c.root())
	config.Certificates = []tls.Certificate{identity}
	d.leaf, err = bus.StartLeaf(bus.LeafConfig{Node: d.name, TLS: config, Credentials: dir + "/node.creds", Log: log,
		Addresses: func() []string { return token.Leaves }, Nodes: d.fleetSize})
	lab.Check(c, err)
	stop, err := d.commands(log).Serve(d.leaf.Conn, d.name)
	lab.Check(c, err)

	var linking sync.WaitGroup
	linking.Go(func() { d.leaf.Link(c.Context(), d.session) })
	c.Cleanup(func() {
		linking.Wait()
		stop()
		d.leaf.Close()
	})
	return d
}

func (d *dummy) fleetSize() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.nodes
}

func (d *dummy) session(ctx context.Context, via string) {
	d.mu.Lock()
	registration := subjects.Registration{Addresses: []string{d.address}, Arch: runtime.GOARCH, Version: "dummy",
		Features: subjects.Features(), Exec: true, Via: via, Fleet: d.roster}
	d.mu.Unlock()
	for ok := true; ok; ok = bus.Sleep(ctx, time.Second) {
		limited, cancel := context.WithTimeout(ctx, 5*time.Second)
		_, err := bus.Request(limited, d.leaf.Conn, subjects.Register, d.name, registration)
		cancel()
		if err == nil {
			break
		}
	}
	for ok := true; ok; ok = bus.Sleep(ctx, subjects.HeartbeatInterval) {
		beat, _ := d.heartbeat(ctx, subjects.Empty{})
		data, _ := json.Marshal(beat)
		_ = d.leaf.Conn.Publish(subjects.HeartbeatSubject(d.name), data) // the master notices a missing one
	}
}

func (d *dummy) heartbeat(context.Context, subjects.Empty) (subjects.Heartbeat, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return subjects.Heartbeat{Time: time.Now().UTC(), Observed: fmt.Sprint(d.changes), Names: d.zone, Containers: len(d.services),
		Usage: subjects.Usage{CPUs: 2, MemoryTotal: 8 << 30, MemoryAvailable: 4 << 30, DiskTotal: 100 << 30, DiskFree: 50 << 30}}, nil
}

// A skimmedSync and a skimmedZone leave out what a dummy need not decode.
type (
	skimmedSync struct {
		Items []struct {
			Service *subjects.ServiceEntry
			Fleet   *struct{ Version string }
			Peer    *struct{}
		}
	}
	skimmedZone struct {
		From, Version string
		Page, Pages   int
	}
)

func (d *dummy) commands(log *slog.Logger) *bus.Mux {
	mux := bus.NewMux(subjects.ScopeNode, log)
	bus.Handle(mux, subjects.HealthCheck, d.heartbeat)
	bus.Handle(mux, subjects.ServiceDeploy, d.deploy)
	bus.Handle(mux, subjects.Call[skimmedSync, subjects.Empty]{Verb: subjects.AssignmentSync.Verb}, d.sync)
	bus.Handle(mux, subjects.Call[skimmedZone, subjects.Empty]{Verb: subjects.NamesSync.Verb}, d.syncZone)
	bus.Handle(mux, subjects.ServiceList, func(context.Context, subjects.PageRequest) (subjects.Page[subjects.Observation], error) {
		return subjects.Page[subjects.Observation]{Items: d.observations()}, nil
	})
	bus.Handle(mux, subjects.AssignmentList, func(context.Context, subjects.PageRequest) (heads subjects.Page[subjects.Head], _ error) {
		for _, o := range d.observations() {
			heads.Items = append(heads.Items, o.Head)
		}
		return heads, nil
	})
	return mux
}

func (d *dummy) observations() []subjects.Observation {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.services))
}

func (d *dummy) deploy(_ context.Context, e subjects.ServiceEntry) (subjects.Applied, error) {
	now := time.Now().UTC()
	o := subjects.Observation{Head: subjects.Head{Stamp: e.Stamp, Kind: subjects.KindService, Name: e.Service}, Ready: true, Settled: true}
	for _, c := range e.Definition.Components {
		o.Instances = append(o.Instances, subjects.Instance{Service: e.Service, Component: c.Name, Node: d.name,
			State: subjects.StateRunning, Started: &now, ID: rand.Text(), Revision: e.Revision})
	}
	for _, r := range e.Definition.Routes() {
		route := e.NodeRoute(r)
		o.Routes = append(o.Routes, subjects.RouteStatus{Route: route.Brief(), URL: "https://" + route.Hostname,
			CertSerial: rand.Text(), CertExpires: &now, CertSource: subjects.SourceCluster})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.services[e.Service] = o
	d.changes++
	return subjects.Applied{}, nil
}

func (d *dummy) sync(ctx context.Context, page skimmedSync) (subjects.Empty, error) {
	for _, item := range page.Items {
		if item.Service != nil {
			_, _ = d.deploy(ctx, *item.Service) // it cannot fail
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, item := range page.Items {
		if item.Fleet != nil {
			d.roster, d.nodes = item.Fleet.Version, 0
		}
		if item.Peer != nil {
			d.nodes++
		}
	}
	return subjects.Empty{}, nil
}

func (d *dummy) syncZone(_ context.Context, page skimmedZone) (subjects.Empty, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if page.From != "" && page.From != d.zone {
		return subjects.Empty{}, subjects.Errorf(subjects.CodeStale, "that page does not follow from what the node has")
	}
	if page.Page == page.Pages {
		d.zone, d.zoneTime = page.Version, time.Now()
	}
	return subjects.Empty{}, nil
}
