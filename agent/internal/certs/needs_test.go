package certs

import (
	"strings"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

func TestWhichCertificatesANameNeeds(t *testing.T) {
	released := subjects.Fleet{Zone: "svc.example.com", ACME: "ca"}
	current := released
	current.NodeCerts = true
	withDNS, supplied := current, current
	withDNS.ACMEZones, supplied.Supplied = []string{"example.com"}, map[string]string{"*.example.com": "1"}
	for _, c := range []struct {
		name  string
		use   Use
		fleet subjects.Fleet
		want  string
	}{
		{"a.example.com", Public, released, "acme cluster"},
		{"a.example.com", LAN, released, ""},
		{"a.example.com", LAN, current, "acme cluster"},
		{"a.example.com", Internal, current, "cluster"},
		{"a.example.com", Internal, withDNS, "acme cluster"},
		{"a.example.net", Internal, withDNS, "cluster"},
		{"a.svc.example.com", Internal, withDNS, "cluster"},
		{"a.example.com", Internal, supplied, "supplied cluster"},
		{"a.example.com", LAN, supplied, "supplied cluster"},
	} {
		s := New(Config{Dir: t.TempDir(), Fleet: func() subjects.Fleet { return c.fleet }}, "")
		s.Want("test", []string{c.name}, c.use)
		var got []string
		for _, n := range s.needs(c.name) {
			got = append(got, n.source)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
