package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// An mcnsServer follows the API of MCNS.
type mcnsServer struct {
	down atomic.Bool

	mu      sync.Mutex
	last    int
	records map[int]mcnsRecord
	methods []string
}

type mcnsRecord struct {
	ID                int
	Name, Type, Value string
	TTL               int
}

func (s *mcnsServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rest, inZone := strings.CutPrefix(r.URL.Path, "/v1/zones/svc.mcp.example.net/records")
	var record mcnsRecord
	_ = json.NewDecoder(r.Body).Decode(&record)
	record.ID, _ = strconv.Atoi(strings.TrimPrefix(rest, "/"))
	_, exists := s.records[record.ID]
	switch s.methods = append(s.methods, r.Method); {
	case s.down.Load():
		http.Error(w, "under repair", http.StatusServiceUnavailable)
	case r.Header.Get("Authorization") != "Bearer sesame" || r.TLS.Version != tls.VersionTLS13:
		w.WriteHeader(http.StatusUnauthorized)
	case !inZone || exists != (r.Method == http.MethodPut || r.Method == http.MethodDelete):
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodGet:
		found := slices.DeleteFunc(slices.Collect(maps.Values(s.records)), func(m mcnsRecord) bool { return m.Name != r.FormValue("name") || m.Type != r.FormValue("type") })
		_ = json.NewEncoder(w).Encode(map[string]any{"records": found})
	case r.Method == http.MethodDelete:
		delete(s.records, record.ID)
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodPost:
		s.last++
		record.ID = s.last
		w.WriteHeader(http.StatusCreated)
		fallthrough
	default:
		s.records[record.ID] = record
	}
}

func (s *mcnsServer) values(name string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.records {
		if r.Name == name {
			values = append(values, r.Value)
		}
	}
	slices.Sort(values)
	return values
}

func TestMCNSFollowsTheZone(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	l := lab.Local(t)
	m, a, b := l.Machine("mcns"), l.Machine("a"), l.Machine("b")
	cert := lab.Issue(t, nil, m.IP, time.Hour)
	mcns := &mcnsServer{last: 2, records: map[int]mcnsRecord{1: {1, "printer", "A", "192.0.2.9", 300}, 2: {2, "notes", "A", "192.0.2.1", 300}}}
	m.Serve(tls.NewListener(m.Listen(m.Addr(8443)), cert.TLS()), mcns)
	c := l.Cluster(l.Machine("hub"), "MCP_MASTER_MCNS_SERVER_URL=https://"+m.Addr(8443), "MCP_MASTER_MCNS_ZONE=svc.mcp.example.net",
		"MCP_MASTER_MCNS_CA_CERT="+m.Write("ca.pem", cert.PEM), "MCP_MASTER_MCNS_TOKEN_PATH="+m.Write("token", "sesame\r\n"))
	c.Join(a, lab.NodeOptions{})
	c.Join(b, lab.NodeOptions{})
	deploy := func(name, top string) string {
		return c.Deploy(service(name, top, process(t, "web", "one"), internalRoute)).OK()
	}
	await := func(name string, want ...string) {
		t.Helper()
		lab.Await(t, func() error { return lab.Same(name, mcns.values(name), want) })
	}

	lab.Contains(t, deploy("notes", `node = "a"`), "dns: ok", "https://notes.svc.mcp.example.net")
	lab.Equal(t, "the record, once the deploy is done", mcns.values("notes"), []string{a.IP})
	deploy("notes", "replicas = 2")
	lab.Equal(t, "the records", mcns.values("notes"), []string{a.IP, b.IP})
	deploy("wiki", `node = "a"`)
	await("b.node", b.IP)

	// What was missed in an outage is made up for, also by a master that has restarted.
	mcns.down.Store(true)
	lab.Contains(t, deploy("notes", `node = "b"`), "dns: warning (MCNS did not take notes.svc.mcp.example.net", "503 Service Unavailable: under repair")
	lab.Contains(t, c.Must("undeploy", "wiki"), "dns: warning")
	lab.Equal(t, "the instances", c.PS(), []string{"notes/web b running"})
	c.Master.Restart()
	c.Master.Await("dns.failed")
	mcns.down.Store(false)
	await("notes", b.IP)
	await("wiki")
	c.Master.Await("dns.repaired")

	c.Must("undeploy", "notes")
	lab.Equal(t, "what is left", [][]string{mcns.values("notes"), mcns.values("printer")}, "[[] [192.0.2.9]]")
	mcns.mu.Lock()
	defer mcns.mu.Unlock()
	lab.Contains(t, fmt.Sprint(mcns.methods), "PUT", "POST", "DELETE")
}
