package service

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/metacircular/mcp/agent/internal/certs"
	"github.com/metacircular/mcp/agent/internal/hop"
	"github.com/metacircular/mcp/agent/internal/names"
	"github.com/metacircular/mcp/agent/internal/proxy"
	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// A snapshot that waits for a deploy gets its turn just as the record changes. Which of
// the two the service's goroutine notices first is chance, hence the rounds.
func TestASnapshotThatWaitedForADeployStopsTheNewInstance(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	store := certs.New(certs.Config{Dir: dir, Log: log}, filepath.Join(dir, "node.pem"))
	routes := proxy.New(proxy.Config{Certs: store, Network: new(hop.Network), Log: log})
	synctest.Test(t, func(t *testing.T) {
		processes := new(fakeRuntime)
		m, err := Load(Config{
			Dir: filepath.Join(dir, "services"), SecretsDir: filepath.Join(dir, "secrets"), Processes: processes, AllowExec: true,
			Names: new(names.Book), Proxy: routes, Certs: store, Emit: func(subjects.Event) {}, Changed: func() {}, Log: log,
		})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		for round := 1; round <= 20; round++ {
			db := spec.Component{Name: "db", Exec: []string{"/bin/db", strconv.Itoa(round)}, Volumes: []string{"data:/data"}}
			def := &spec.Service{Name: "notes", Components: []spec.Component{db}}
			entry := subjects.ServiceEntry{Stamp: subjects.Stamp{Generation: uint64(round)}, Service: "notes",
				Workload: subjects.Workload{Definition: def, Zone: "svc.test"}}
			if err := m.Accept(entry); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if processes.running() != 1 {
				t.Fatalf("round %d: the deploy has started nothing", round)
			}
			err := m.holdStill(t.Context(), def, func() error {
				if processes.running() > 0 {
					t.Errorf("round %d: an instance runs while its data is copied", round)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
	})
}

// A fakeRuntime has instances that do nothing.
type fakeRuntime struct {
	runtime.Runtime
	mu        sync.Mutex
	instances []runtime.Instance
}

func (f *fakeRuntime) Create(_ context.Context, s runtime.Spec) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.instances = append(f.instances, runtime.Instance{Marks: s.Marks, ID: s.Name})
	return s.Name, nil
}

func (f *fakeRuntime) Start(_ context.Context, id string) error {
	return f.change(id, func(inst *runtime.Instance) { inst.Running, inst.Started = true, time.Now() })
}

func (f *fakeRuntime) Stop(_ context.Context, id string, _ time.Duration) error {
	return f.change(id, func(inst *runtime.Instance) { inst.Running = false })
}

func (f *fakeRuntime) Remove(_ context.Context, id string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.instances = slices.DeleteFunc(f.instances, func(inst runtime.Instance) bool { return inst.ID == id })
	return nil
}

func (f *fakeRuntime) List(context.Context, string) ([]runtime.Instance, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.instances), nil
}

func (f *fakeRuntime) Watch(ctx context.Context, _ func(string)) error {
	<-ctx.Done()
	return ctx.Err()
}

func (f *fakeRuntime) change(id string, change func(*runtime.Instance)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.instances, func(inst runtime.Instance) bool { return inst.ID == id })
	if i < 0 {
		return runtime.ErrNotFound
	}
	change(&f.instances[i])
	return nil
}

func (f *fakeRuntime) running() (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, inst := range f.instances {
		if inst.Running {
			n++
		}
	}
	return n
}

func (*fakeRuntime) Volumes(context.Context, string) ([]string, error) { return []string{"data"}, nil }

func (*fakeRuntime) Logs(context.Context, string, runtime.LogQuery, func(runtime.Line) error) error {
	return nil
}
