package names

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/metacircular/mcp/bus"
)

const hostAge, lookupTimeout = 30 * time.Second, 3 * time.Second

// hosts resolves the hostnames in nodes' addresses, in the background. A resolver that fails leaves the last answer.
type hosts struct {
	resolver *net.Resolver
	changed  func()
	lookups  sync.WaitGroup

	mu    sync.Mutex
	known map[string]*host
}

type host struct {
	ips   []netip.Addr
	asked time.Time
	first chan struct{} // closed after the first lookup
}

// ResolverOf returns a resolver that asks some servers in turn, or with none the machine's own.
func ResolverOf(servers []string) *net.Resolver {
	if len(servers) == 0 {
		return net.DefaultResolver
	}
	var turn atomic.Uint32
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, servers[int(turn.Add(1))%len(servers)])
	}}
}

// best returns, for IPv4 and for IPv6, the IPs of the first address that has any.
func (h *hosts) best(addresses []string) (ips []netip.Addr) {
	for _, address := range addresses {
		had := ips
		for _, ip := range h.of(address) {
			if !slices.ContainsFunc(had, func(other netip.Addr) bool { return other.Is4() == ip.Is4() }) {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

func (h *hosts) of(address string) []netip.Addr {
	name, _, _ := net.SplitHostPort(strings.TrimPrefix(address, bus.Websocket))
	if ip, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{ip.Unmap()}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	known := h.known[name]
	done := func() {}
	if known == nil {
		known = &host{first: make(chan struct{})}
		h.known[name], done = known, func() { close(known.first) }
	}
	if time.Since(known.asked) > hostAge {
		known.asked = time.Now()
		h.lookups.Go(func() {
			defer done()
			h.lookUp(name, known)
		})
	}
	return known.ips
}

func (h *hosts) lookUp(name string, known *host) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	ips, err := h.resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return
	}
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	known.ips = ips
	h.changed()
}

// await waits until each name has been looked up once.
func (h *hosts) await(ctx context.Context) {
	h.mu.Lock()
	all := slices.Collect(maps.Values(h.known))
	h.mu.Unlock()
	for _, known := range all {
		select {
		case <-known.first:
		case <-ctx.Done():
		}
	}
}
