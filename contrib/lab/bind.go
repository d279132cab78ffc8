package lab

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// TSIGKey may update and transfer a NameServer's zone, under the name "mcp".
const TSIGKey = "dGhlIGxhYidzIGtleSBmb3IgZHluYW1pYyB1cGRhdGVzLg=="

const namedConf = `options {
	directory "%s"; pid-file none; session-keyfile none;
	listen-on { any; }; listen-on-v6 { none; };
	recursion no; notify no; dnssec-validation no; max-udp-size 4096;
};
controls {};
key "mcp" { algorithm hmac-sha256; secret "` + TSIGKey + `"; };
zone "example.com" { type primary; file "zone"; allow-update { key "mcp"; }; allow-transfer { key "mcp"; }; };
`

// NamedCommand writes a configuration of BIND for the zone example.com into the machine's folder named,
// and returns the command that serves it. Records are lines of a zone file.
func (m *Machine) NamedCommand(records ...string) []string {
	m.t.Helper()
	head := []string{"$TTL 300", "@ SOA ns hostmaster 1 3600 600 86400 5", "@ NS ns", "ns A " + m.IP}
	zone := m.Write("named/zone", strings.Join(slices.Concat(head, records), "\n")+"\n")
	conf := m.Write("named/named.conf", fmt.Sprintf(namedConf, filepath.Dir(zone)))
	return []string{filepath.Join(Unpacked(m.t, "bind"), "sbin", "named"), "-g", "-n", "1", "-c", conf}
}

// A NameServer is BIND, on a machine of its own.
type NameServer struct {
	*Process
	Addr string
	// Env configures a master's [acme.dns] for it, with the key in the secret dns-key.
	Env []string

	machine *Machine
}

// NameServer starts one for example.com.
func (l *Lab) NameServer(records ...string) *NameServer {
	l.t.Helper()
	Need(l.t, "dig")
	m := l.Machine("ns")
	s := &NameServer{Process: m.Start("named", m.NamedCommand(records...)...), Addr: m.Addr(53), machine: m}
	s.Env = []string{
		"MCP_MASTER_DNS_RESOLVERS=" + s.Addr, "MCP_MASTER_ACME_DNS_PROVIDER=rfc2136", "MCP_MASTER_ACME_DNS_SERVER=" + m.IP,
		"MCP_MASTER_ACME_DNS_ZONES=example.com", "MCP_MASTER_ACME_DNS_KEY_NAME=mcp", "MCP_MASTER_ACME_DNS_SECRET=dns-key",
	}
	s.Await("running")
	return s
}

// Records returns those of the zone, but for its own SOA, NS and name server. Each is "NAME TYPE VALUE".
func (s *NameServer) Records() (records []string) {
	s.machine.t.Helper()
	listing := s.machine.Must("dig", "@"+s.machine.IP, "-y", "hmac-sha256:mcp:"+TSIGKey, "+noall", "+answer", "example.com", "AXFR")
	for line := range strings.Lines(listing) {
		if f := strings.Fields(line); len(f) == 5 && f[3] != "NS" && f[0] != "ns.example.com." {
			records = append(records, strings.TrimSuffix(f[0], ".example.com.")+" "+f[3]+" "+f[4])
		}
	}
	slices.Sort(records)
	return records
}
