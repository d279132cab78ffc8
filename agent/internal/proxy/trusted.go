package proxy

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// clientBehind returns the address of a request's client. That of a trusted proxy stands for the last in its
// X-Forwarded-For which is no trusted proxy's. Those before it are whatever that client chose to say.
func (p *Proxy) clientBehind(conn *clientConn, r *http.Request) netip.Addr {
	client := conn.client.Addr()
	if conn.isCall || conn.inside || !isIn(p.cfg.TrustedProxies, client) {
		return client
	}
	stated := strings.Split(strings.Join(r.Header["X-Forwarded-For"], ","), ",")
	for _, text := range slices.Backward(stated) {
		ip, ok := parseStated(strings.TrimSpace(text))
		if !ok {
			break
		}
		client = ip
		if !isIn(p.cfg.TrustedProxies, client) {
			break
		}
	}
	return client
}

// parseStated also takes an address with a port, as some load balancers write it.
func parseStated(text string) (ip netip.Addr, ok bool) {
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		text = withPort.Addr().String()
	}
	ip, err := netip.ParseAddr(text)
	return ip.Unmap().WithZone(""), err == nil
}
