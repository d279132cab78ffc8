package place

import (
	"fmt"
	"strings"
	"testing"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func define(t *testing.T, top, component string) *spec.Service {
	t.Helper()
	s, _, err := spec.Parse("test", []byte("name = 's'\n"+top+"\n[[components]]\nname = 'c'\nimage = 'i'\n"+component))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestPlace(t *testing.T) {
	node := func(name, role, status string, services ...*spec.Service) Node {
		return Node{Name: name, Role: role, Status: status, Containers: true, Memory: 1 << 30, CPUs: 2, Services: len(services),
			Others: func(string) []*spec.Service { return services }}
	}
	const healthy, data = subjects.NodeHealthy, "volumes = ['d:/d']"
	heavy := define(t, "", "memory = '900MiB'\nports = ['80:80']")
	nodes := []Node{
		node("big", subjects.RoleWorker, healthy, heavy),
		node("core", subjects.RoleMaster, healthy, heavy, heavy),
		node("down", subjects.RoleWorker, subjects.NodeUnhealthy),
		node("edge", subjects.RoleEdge, healthy),
		node("idle-b", subjects.RoleWorker, healthy),
		node("idle-a", subjects.RoleWorker, healthy),
	}
	for name, c := range map[string]struct {
		top, component, current, dataNode, want string
	}{
		"fewest services, ties by name": {want: "[idle-a]"},
		"pin":                           {top: "node = 'big'", want: "[big]"},
		"pin over tier":                 {top: "node = 'big'\ntier = 'core'", want: "[big]"},
		"core":                          {top: "tier = 'core'", want: "[core]"},
		"stays":                         {current: "big", want: "[big]"},
		"leaves for a new tier":         {top: "tier = 'core'", current: "big", want: "[core]"},
		"waits for its node":            {current: "down", want: "it is on down, which is unhealthy"},
		"follows its data":              {component: data, dataNode: "big", want: "[big]"},
		"pin away from data":            {top: "node = 'idle-a'", component: data, dataNode: "big", want: "its data is on big"},
		"tier away from data":           {top: "tier = 'core'", component: data, dataNode: "big", want: "its data is on big"},
		"data on a dead node":           {component: data, dataNode: "down", want: "its data is on down, which is unhealthy"},
		"pin to an edge":                {top: "node = 'edge'", want: "is an edge"},
		"pin to nothing":                {top: "node = 'nope'", want: "no such node; see mcp node list, or add it with mcp node add nope"},
		"taken port":                    {top: "node = 'big'", component: "ports = ['0.0.0.0:80:8080']", want: "port 80/tcp taken by s"},
		"replicas keep their nodes":     {top: "replicas = 2", current: "core", want: "[core idle-a]"},
		"too many replicas":             {top: "replicas = 5", want: "5 replicas need 5 nodes and only 4"},
		"reasons are counted":           {component: "memory = '2GiB'", want: "4 has too little memory for its limits; 1 is an edge, for routes only; 1 is unhealthy"},
	} {
		t.Run(name, func(t *testing.T) {
			chosen, err := Place(Request{Service: define(t, c.top, c.component), Current: strings.Fields(c.current), DataNode: c.dataNode}, nodes)
			if got := fmt.Sprint(chosen, err); !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}
