package spec

import (
	"fmt"
	"strings"
	"testing"
)

func TestFromAndUDP(t *testing.T) {
	const head = "name = 'db'\n[[components]]\nname = 'db'\nimage = 'db'\n[[components.routes]]\n"
	const udp, more = "mode = 'udp'\nport = 53\n", "[[components.routes]]\n"
	for text, want := range map[string]string{
		"from = ['App ', '*']": "<nil>",
		udp + "name = 'a'\n" + more + "name = 'b'\nmode = 'tcp'\nport = 53": "<nil>",
		udp + "public = true\nallow = ['10.0.0.0/8']":                       "<nil>",
		"from = []":                   "is empty",
		"from = ['10.0.0.0/8']":       `write allow = ["10.0.0.0/8"]`,
		"from = ['app/web']":          "from[0]",
		"mode = 'udp'":                `is required with mode = "udp"`,
		udp + "proxy_protocol = true": "is for l4 and tcp routes",
		udp + "path = '/a'":           "l7",
		udp + more + udp:              "another udp route on port 53",
	} {
		if _, _, err := Parse("db.toml", []byte(head+text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}
