package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/metacircular/mcp/contrib/lab"
)

// callee is a service that runs the machine's nginx.
const callee = `name = %q
node = %q
[[components]]
name = "server"
image = %q
entrypoint = ["%[4]s/sbin/nginx", "-e", "stderr", "-c", "/bench/nginx.conf"]
volumes = ["/usr:/usr:ro", "/lib:/lib:ro", "/lib64:/lib64:ro", "/etc/passwd:/etc/passwd:ro", "/etc/group:/etc/group:ro", "%[4]s:%[4]s:ro", "%[5]s/bench:/bench"]
`

const calleeConfig = `daemon off; master_process off; user root; pid /bench/pid; events {}
http { access_log off; sendfile on; keepalive_requests 1000000; %s server { listen 5432; root /bench; } }`

// costOfCalls has wrk in one container ask the same server in three places: in its own network, in another service, and on another node.
func costOfCalls(r run) {
	l := lab.New(r)
	lab.Need(r, "wrk")
	near, far, usr := l.Machine("near"), l.Machine("far"), lab.Unpacked(r, "proxies")
	c, engine, image := l.Cluster(l.Machine("hub")), near.Engine(lab.Podman), l.Push("app:v1", "one")
	c.Join(near, lab.NodeOptions{Engine: engine, Env: monitored(near)})
	c.Join(far, lab.NodeOptions{Engine: far.Engine(lab.Podman)})
	deploy := func(name string, m *lab.Machine, more string) {
		m.Write("bench/nginx.conf", fmt.Sprintf(calleeConfig, strings.ReplaceAll(tempPaths, "/run", "/bench")))
		m.Write("bench/small", string(make([]byte, 100)))
		m.Write("bench/large", string(make([]byte, 8<<20)))
		c.Deploy(fmt.Sprintf(callee, name, m.Name, image, usr, m.Dir) + more).OK()
	}
	const route = "routes = [{ mode = 'tcp', port = 5432, container_port = 5432, from = ['app'] }]\n"
	deploy("here", near, route)
	deploy("there", far, route+"ports = ['0.0.0.0:6000:5432']\n")
	deploy("app", near, "health.tcp = 5432\n"+fmt.Sprintf("[[components]]\nname = 'client'\nimage = %q\nvolumes = ['/usr:/usr:ro', '/lib:/lib:ro', '/lib64:/lib64:ro']", image))
	client := engine.Containers("app-client-*")[0]

	for _, place := range []struct{ name, direct, call string }{
		{"on one node", "server:5432", "here.svc.mcp.internal:5432"},
		{"between nodes", far.Addr(6000), "there.svc.mcp.internal:5432"},
	} {
		for _, work := range []struct {
			name, path, unit string
			scale            float64
		}{{"throughput", "/large", "MB/s", megabytes(8 << 20)}, {"round trips", "/small", "a second", 1}} {
			var direct, call series
			measure := func(s *series, address string) func(int) {
				return func(int) {
					out := engine.Must("exec", client, "/usr/bin/wrk", "-t1", "-c1", "-d1s", "http://"+address+work.path)
					lab.Lacks(r, out, "Non-2xx", "Socket errors")
					rate, err := strconv.ParseFloat(regexp.MustCompile(`Requests/sec: *(\S+)`).FindStringSubmatch(out)[1], 64)
					lab.Check(r, err)
					*s = append(*s, rate*work.scale)
				}
			}
			profile(place.name+", "+work.name, near, 10)
			interleave(size(r, 7, 1), measure(&direct, place.direct), measure(&call, place.call))
			r.report(place.name+", "+work.name+", direct", work.unit, direct)
			r.report(place.name+", "+work.name+", as a call", work.unit, call, "direct", direct)
		}
	}
}
