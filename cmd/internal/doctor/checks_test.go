package doctor

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestEachFindingHasAFix(t *testing.T) {
	f := &facts{
		store:   subjects.StoreHealth{Version: "v2", Problems: []string{"KV_nodes: no leader"}},
		ahead:   time.Minute,
		masters: []subjects.Member{{Number: 2, Status: "unreachable"}},
		nodes:   []subjects.Node{{Name: "pi", Arch: "arm64", Status: subjects.NodeHealthy, Version: "v1", ClockOffset: 90, Usage: subjects.Usage{DiskTotal: 8 << 30, DiskFree: 10 << 20}}},
		certs: []subjects.Certificate{{Name: "old.example.com", Source: subjects.SourceSupplied, Expires: new(time.Now().Add(-time.Hour))},
			{Name: "soon.example.com", Source: subjects.SourceSupplied, Expires: new(time.Now().Add(time.Hour))}},
	}
	var r report
	for _, check := range checks {
		check.run(f, &r)
	}
	lab.Contains(t, fmt.Sprint(r), "master 2 is unreachable", "no leader", "this machine is 1m0s behind", "pi is 1m30s ahead of", "pi has 10 MiB free", "pi has v1",
		"old.example.com has expired", "soon.example.com expires on")
	lab.Equal(t, "a finding with no fix", slices.IndexFunc(r, func(f Finding) bool { return f.Fix == "" }), -1)
}
