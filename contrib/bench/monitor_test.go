package bench

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/metacircular/mcp/contrib/lab"
)

// monitored has a daemon serve its metrics and profiles.
func monitored(m *lab.Machine) []string {
	return []string{"MCP_MASTER_METRICS_LISTEN=" + m.Addr(9100), "MCP_MASTER_METRICS_PPROF=true", "MCP_AGENT_METRICS_LISTEN=" + m.Addr(9100), "MCP_AGENT_METRICS_PPROF=true"}
}

func fetch(m *lab.Machine, path string) ([]byte, error) {
	client := http.Client{Transport: &http.Transport{DialContext: m.Dial, DisableKeepAlives: true}}
	res, err := client.Get("http://" + m.Addr(9100) + path)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	return io.ReadAll(res.Body)
}

// profile saves a daemon's next seconds of CPU, and then its heap, if $MCP_PROFILES names a folder. That disturbs the figures.
func profile(name string, m *lab.Machine, seconds int) {
	dir := os.Getenv("MCP_PROFILES")
	if dir == "" {
		return
	}
	go func() { // it ends with the daemon
		for _, kind := range []string{fmt.Sprint("profile?seconds=", seconds), "heap?gc=1"} {
			if data, err := fetch(m, "/debug/pprof/"+kind); err == nil {
				_ = os.WriteFile(filepath.Join(dir, name+"."+kind[:4]), data, 0o644)
			}
		}
	}()
}

// gauges returns some of a daemon's metrics, after a collection.
func gauges(r run, m *lab.Machine, names ...string) (values []float64) {
	_, err1 := fetch(m, "/debug/pprof/heap?gc=1")
	_, err2 := fetch(m, "/debug/pprof/heap?gc=1") // this one empties the pools
	text, err3 := fetch(m, "/metrics")
	lab.Check(r, errors.Join(err1, err2, err3))
	for _, name := range names {
		var value float64
		_, rest, _ := strings.Cut(string(text), "\n"+name+" ")
		_, err := fmt.Sscan(rest, &value)
		lab.Check(r, err)
		values = append(values, value)
	}
	return values
}
