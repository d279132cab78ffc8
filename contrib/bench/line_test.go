package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// atOnce is how many requests a page with pictures makes.
const atOnce = 60

// A slowLine is a home that is 100 ms from a VPS, and a browser that is next to the VPS.
type slowLine struct {
	run
	*lab.Cluster
	line  *lab.Line
	home  *lab.Machine
	image string
	ways  []way
}

// A way leads to the home's app.
type way struct {
	name, url string
	client    *http.Client
}

const byTCP, bySSH, byMCP = "plain TCP", "nginx over SSH", "mcp"

func onSlowLine(r run) {
	s := newSlowLine(r)
	s.bursts()
	s.downloads("")
	s.deploys("process", fmt.Sprintf("exec = [%q]", lab.Bin(r, "testapp")))
	s.deploys("container", fmt.Sprintf("image = %q", s.image))

	s.line.SetLoss(0.01)
	s.compare("1% loss: 60 requests at once, warm", "round trips", size(r, 15, 1), s.ways[1:], s.burst)
	s.downloads("1% loss: ")
}

func newSlowLine(r run) *slowLine {
	l := lab.New(r)
	vps := l.Machine("vps")
	s := &slowLine{run: r, Cluster: l.Cluster(vps), image: l.Push("app:v1", "one")}
	s.home, s.line = l.BehindSlowLine("home", 100*time.Millisecond)
	s.home.Must("ip", "route", "replace", "default", "via", "192.168.1.1", "congctl", "cubic") // as most distributions have it
	allowExec := []string{"MCP_AGENT_RUNTIME_ALLOW_EXEC=true"}
	edge := s.Join(vps, lab.NodeOptions{Edge: true, Engine: vps.Engine(lab.Podman), Env: allowExec})
	s.Join(s.home, lab.NodeOptions{NoAddress: true, Engine: s.home.Engine(lab.Podman), Env: allowExec})

	cert := lab.Issue(r, nil, "*.example.com", time.Hour)
	s.Must("cert", "add", "*.example.com", "--cert", vps.Write("cert.pem", cert.PEM), "--key", vps.Write("key.pem", cert.KeyPEM))
	lab.Check(r, os.Truncate(s.home.Write("large", ""), 1<<30))
	r.report("the first deploy at home, of a process", "round trips", series{s.roundTrips(func() { s.Deploy(appOn(r, s.home)).OK() })})
	startSSHTunnel(r, s.home, vps)
	startNginx(r, vps, vps)

	// For plain TCP the router forwards one port to the app.
	s.home.Router.Firewall(`chain post { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }
		chain pre { type nat hook prerouting priority dstnat; iifname "eth0" tcp dport 8080 dnat to 192.168.1.2; }`)
	s.home.Must("sh", "-c", "echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet")
	s.home.Firewall(`chain pre { type nat hook prerouting priority dstnat; tcp dport 8080 dnat to 127.0.0.1; }`)
	plain := &http.Transport{DialContext: l.Outside.Dial, MaxIdleConnsPerHost: atOnce}
	r.Cleanup(plain.CloseIdleConnections)

	browser := s.Browser(edge)
	browser.Transport.TLSClientConfig.RootCAs.AddCert(cert.Certificate)
	browser.Transport.DisableKeepAlives, browser.Transport.ForceAttemptHTTP2, browser.Timeout = false, true, 0
	s.ways = []way{
		{byTCP, "http://" + s.home.Router.Addr(8080), &http.Client{Transport: plain}},
		{bySSH, "https://" + net.JoinHostPort("peer.example.com", fmt.Sprint(nginxOne)), browser.Client},
		{byMCP, "https://home.example.com", browser.Client},
	}
	for _, w := range s.ways[1:] {
		browser.Await(w.url, page)
	}
	return s
}

// compare measures each way in turn, and reports it beside the first.
func (s *slowLine) compare(what, unit string, rounds int, ways []way, measure func(way) float64) {
	figures := make([]series, len(ways))
	var contenders []func(int)
	for i, w := range ways {
		contenders = append(contenders, func(int) { figures[i] = append(figures[i], measure(w)) })
	}
	interleave(rounds, contenders...)
	for i, w := range ways {
		s.report(what+": "+w.name, unit, figures[i], ways[0].name, figures[0])
	}
}

func (s *slowLine) roundTrips(do func()) float64 {
	return millis(do) / float64(s.line.RoundTrip.Milliseconds())
}

func (s *slowLine) get(w way) {
	if body, err := lab.Body(w.client.Get(w.url)); err != nil || body != page {
		s.Errorf("%s answered %.20q: %v", w.name, body, err)
	}
}

func (s *slowLine) burst(w way) float64 {
	return s.roundTrips(func() {
		var requests sync.WaitGroup
		for range atOnce {
			requests.Go(func() { s.get(w) })
		}
		requests.Wait()
	})
}

// bursts are cold after a rest that outlasts the idle connections of both proxies.
func (s *slowLine) bursts() {
	cold, warm := map[string]series{}, map[string]series{}
	for range size(s.run, 3, 1) {
		time.Sleep(size(s.run, 95*time.Second, 0))
		for _, w := range s.ways[1:] {
			cold[w.name] = append(cold[w.name], s.burst(w))
			for range 3 {
				warm[w.name] = append(warm[w.name], s.burst(w))
			}
		}
	}
	for _, name := range []string{bySSH, byMCP} {
		s.report("60 requests at once, cold: "+name, "round trips", cold[name])
		s.report("60 requests at once, warm: "+name, "round trips", warm[name])
	}
}

// downloads measures a download's speed from its first moment, and the small requests that go beside it.
func (s *slowLine) downloads(prefix string) {
	beside := map[string]series{}
	s.compare(prefix+"a download", "Mbit/s", size(s.run, 3, 1), s.ways, func(w way) float64 {
		length := size(s.run, 10*time.Second, time.Second)
		ctx, stop := context.WithTimeout(s.Context(), length)
		defer stop()
		var received int64
		var downloading sync.WaitGroup
		downloading.Go(func() { received = s.download(ctx, w) })
		for time.Sleep(length / 5); ctx.Err() == nil; time.Sleep(length / 50) {
			beside[w.name] = append(beside[w.name], s.roundTrips(func() { s.get(w) }))
		}
		downloading.Wait()
		return float64(received) * 8 / 1e6 / length.Seconds()
	})
	for _, w := range s.ways {
		s.report(prefix+"a request beside it: "+w.name, "round trips", beside[w.name])
	}
}

// download returns how many bytes have come when ctx ends.
func (s *slowLine) download(ctx context.Context, w way) int64 {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, w.url+"/large", nil)
	res, err := w.client.Do(req)
	if err != nil {
		if ctx.Err() == nil {
			s.Errorf("download by %s: %v", w.name, err)
		}
		return 0
	}
	defer res.Body.Close()
	received, err := io.Copy(io.Discard, res.Body)
	if ctx.Err() == nil {
		s.Errorf("the download by %s ended after %d bytes: %s, %v", w.name, received, res.Status, err)
	}
	return received
}

// deploys compares a new service at home with one on the VPS. The difference is what the line costs.
func (s *slowLine) deploys(kind, source string) {
	const definition = `name = %q
node = %q
[[components]]
name = "web"
%s
routes = [{ hostname = "%[1]s.example.com", public = true }]
`
	times := map[string]series{}
	deployOn := func(node string) func(int) {
		return func(round int) {
			text := fmt.Sprintf(definition, fmt.Sprint(node, kind, round), node, source)
			times[node] = append(times[node], s.roundTrips(func() { s.Deploy(text).OK() }))
		}
	}
	interleave(size(s.run, 7, 1), deployOn("vps"), deployOn("home"))
	s.report("a deploy of a "+kind+" on the VPS", "round trips", times["vps"])
	s.report("a deploy of a "+kind+" at home", "round trips", times["home"])
}
