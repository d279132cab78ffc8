package bench

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// A path leads to the app, and is compared with some others.
type path struct {
	name, url string
	beside    []string
}

func peerURL(port int) string { return fmt.Sprint("https://peer.example.com:", port) }

var paths = []path{
	{"nginx", peerURL(nginxOne), nil},
	{"Caddy", peerURL(caddyOne), []string{"nginx"}},
	{"Traefik", peerURL(traefikOne), []string{"nginx"}},
	{"mcp", "https://near.example.com", []string{"nginx", "Caddy", "Traefik"}},
	{"two nginx", peerURL(nginxTwo), nil},
	{"two Caddys", peerURL(caddyTwo), []string{"two nginx"}},
	{"two Traefiks", peerURL(traefikTwo), []string{"two nginx"}},
	{"mcp direct", "https://direct.example.com", []string{"two nginx", "two Caddys", "two Traefiks"}},
	{"mcp tunnel", "https://tunnel.example.com", []string{"two nginx", "mcp direct"}},
}

func againstProxies(r run) {
	l := lab.New(r)
	cert, large := lab.Issue(r, nil, "*.example.com", time.Hour), size[int64](r, 1<<30, 1<<20)
	c, client := l.Cluster(l.Machine("hub")), l.Machine("client")
	edge, direct, hidden := l.Machine("near"), l.Machine("direct"), l.BehindNAT("tunnel")
	public := c.Browser(c.Join(edge, lab.NodeOptions{Edge: true, Env: monitored(edge)}))
	c.Join(direct, lab.NodeOptions{Env: monitored(direct)})
	c.Join(hidden, lab.NodeOptions{NoAddress: true})
	// All show the same certificate. wrk counts its own time over a longer chain as the latency of its first requests.
	c.Must("cert", "add", "*.example.com", "--cert", client.Write("cert.pem", cert.PEM), "--key", client.Write("key.pem", cert.KeyPEM))
	for _, m := range []*lab.Machine{edge, direct, hidden} {
		lab.Check(r, os.Truncate(m.Write("large", ""), large))
		c.Deploy(appOn(r, m)).OK()
	}
	for _, m := range []*lab.Machine{edge, direct} {
		m.Write("cert.pem", cert.PEM)
		m.Write("key.pem", cert.KeyPEM)
		startNginx(r, m, direct)
		startCaddy(r, m, direct)
		startTraefik(r, m, direct)
	}
	hosts := client.Write("hosts", edge.IP+" near.example.com direct.example.com tunnel.example.com peer.example.com\n")
	client.Must("mount", "--bind", hosts, "/etc/hosts")
	public.Transport.TLSClientConfig.RootCAs.AddCert(cert.Certificate)
	for _, p := range paths {
		public.Await(p.url, page)
	}

	post := client.Write("post.lua", fmt.Sprintf("wrk.method = %q\nwrk.body = %q\n", "POST", page))
	compareRates(r, "GET", edge, func(url string) (float64, float64) { return wrk(r, client, url) })
	compareRates(r, "POST", edge, func(url string) (float64, float64) { return wrk(r, client, url, "--script", post) })
	compareRates(r, "HTTP2", edge, func(url string) (float64, float64) { return h2load(r, client, url) })
	compareDownloads(r, public, large)
}

// compareRates puts a load on each path in turn. The load returns requests a second, and the 99th percentile in milliseconds.
func compareRates(r run, what string, edge *lab.Machine, load func(url string) (rate, tail float64)) {
	rates, tails := map[string]series{}, map[string]series{}
	var contenders []func(int)
	for _, p := range paths {
		if !r.full && what != "GET" && p.name != "mcp tunnel" {
			continue
		}
		contenders = append(contenders, func(round int) {
			if round == 1 && strings.HasPrefix(p.name, "mcp") {
				profile(what+" "+p.name, edge, loadSeconds)
			}
			rate, tail := load(p.url)
			rates[p.name], tails[p.name] = append(rates[p.name], rate), append(tails[p.name], tail)
		})
	}
	interleave(size(r, 7, 1), contenders...)
	if !r.full {
		return
	}
	for _, p := range paths {
		var others []any
		for _, other := range p.beside {
			others = append(others, other, rates[other])
		}
		r.report(what+": "+p.name, "a second", rates[p.name], others...)
		r.report("  p99", "ms", tails[p.name])
	}
}

func compareDownloads(r run, public *lab.Browser, length int64) {
	download := func(name string, speeds *series) func(int) {
		return func(int) {
			*speeds = append(*speeds, megabytes(uint64(length))*1000/millis(func() {
				res, err := public.Get("https://" + name + ".example.com/large")
				lab.Check(r, err)
				defer res.Body.Close()
				n, err := io.Copy(io.Discard, res.Body)
				lab.Check(r, cmp.Or(err, lab.Same("the length", n, length)))
			}))
		}
	}
	var byDirect, byTunnel series
	interleave(size(r, 5, 1), download("direct", &byDirect), download("tunnel", &byTunnel))
	r.report("1 GiB download: mcp direct", "MB/s", byDirect)
	r.report("1 GiB download: mcp tunnel", "MB/s", byTunnel, "mcp direct", byDirect)
}
