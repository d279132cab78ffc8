package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

const game = `name = %[1]q
node = %[1]q
[[components]]
name = "server"
exec = [%[2]q]
env = ["UDP=:4000", "LISTEN=127.0.0.1:8080"]
routes = [{ mode = "udp", port = %[3]d, container_port = 4000, public = true },
  { hostname = "%[1]s.example.com", container_port = 8080, public = true }]
`

// costOfUDP pings an echo through mcp and beside it at the same time, over a home's line of 20 Mbit/s with a queue of 50 ms.
func costOfUDP(r run) {
	l := lab.New(r)
	vps, home := l.Machine("vps"), l.BehindNAT("home")
	home.Router.Firewall(`chain post { type nat hook postrouting priority srcnat; oifname "eth0" masquerade; }
		chain pre { type nat hook prerouting priority dstnat; iifname "eth0" udp dport 4000 dnat to 192.168.1.2; }`)
	home.Router.Must("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "20mbit", "burst", "16k", "latency", "50ms")
	c := l.Cluster(l.Machine("hub"))
	edge := c.Join(l.Machine("edge"), lab.NodeOptions{Edge: true})
	c.Join(vps, lab.NodeOptions{})
	c.Join(home, lab.NodeOptions{NoAddress: true})
	c.Deploy(fmt.Sprintf(game, "vps", lab.Bin(r, "testapp"), 5001)).OK()
	c.Deploy(fmt.Sprintf(game, "home", lab.Bin(r, "testapp"), 5002)).OK()

	compare := func(what, direct, routed string) {
		var plain, through pings
		var pinging sync.WaitGroup
		pinging.Go(func() { plain = ping(r, l.Outside, direct) })
		through = ping(r, l.Outside, routed)
		pinging.Wait()
		plain.report(r, what+", direct")
		through.report(r, what+", through mcp")
	}
	compare("a worker with an address", vps.Addr(4000), edge.Machine.Addr(5001))
	compare("an idle tunnel", home.Router.Addr(4000), edge.Machine.Addr(5002))

	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://home.example.com/bytes?n=1000000000", nil)
	res, err := c.Browser(edge).Do(req)
	lab.Check(r, err)
	defer res.Body.Close()
	go func() { _, _ = io.Copy(io.Discard, res.Body) }() // it ends with ctx
	compare("beside a download", home.Router.Addr(4000), edge.Machine.Addr(5002))
}

// pings are the round trips, in milliseconds, of those of sent datagrams that came back.
type pings struct {
	sent  int
	trips series
}

// ping sends 200 bytes 100 times a second, as a game does.
func ping(r run, from *lab.Machine, address string) pings {
	p, began := pings{sent: size(r, 2000, 100)}, time.Now()
	conn, err := from.Dial(r.Context(), "udp", address)
	lab.Check(r, err)
	defer conn.Close()
	go func() {
		data := make([]byte, 200)
		for range p.sent {
			binary.BigEndian.PutUint64(data, uint64(time.Since(began)))
			_, _ = conn.Write(data) // a failure counts as a loss
			time.Sleep(10 * time.Millisecond)
		}
		_ = conn.SetReadDeadline(time.Now().Add(2 * time.Second))
	}()
	for data := make([]byte, 200); ; {
		if _, err := conn.Read(data); err != nil {
			return p
		}
		trip := time.Since(began) - time.Duration(binary.BigEndian.Uint64(data))
		p.trips = append(p.trips, trip.Seconds()*1000)
	}
}

func (p pings) report(r run, what string) {
	if len(p.trips) == 0 {
		r.Fatalf("%s: nothing came back", what)
	}
	slices.Sort(p.trips)
	tail, lost := p.trips[len(p.trips)*99/100], 100*float64(p.sent-len(p.trips))/float64(p.sent)
	r.report(what, fmt.Sprintf("ms; 99th percentile %.3g ms; %.1f%% lost", tail, lost), series{p.trips.median()})
}
