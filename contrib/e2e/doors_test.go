package e2e

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

// A door is one way in to the service notes.
type door struct {
	*lab.Browser
	t          *testing.T
	name, host string
}

// doors returns the ways in: by the edge, and by the node's own listener under each of the service's names.
func (f *fleet) doors(t *testing.T) []door {
	return []door{
		{f.Browser(f.edge), t, "the edge", "notes.example.com"},
		{f.Browser(f.worker), t, "the node", "notes.svc.mcp.internal"},
		{f.Browser(f.worker), t, "the LAN", "notes.example.com"},
	}
}

// send writes a request byte for byte, which net/http would not. It returns the reply, whose body can still be read.
func (d door) send(requestLine string, header ...string) *http.Response {
	d.t.Helper()
	raw, err := d.Dial(d.t.Context(), "tcp", d.host+":443")
	lab.Check(d.t, err)
	conn := tls.Client(raw, &tls.Config{ServerName: d.host, RootCAs: d.Transport.TLSClientConfig.RootCAs})
	d.t.Cleanup(func() { conn.Close() })
	lab.Check(d.t, conn.SetDeadline(time.Now().Add(lab.Patience)))
	if !slices.ContainsFunc(header, func(line string) bool { return strings.HasPrefix(line, "Host:") }) {
		header = append([]string{"Host: " + d.host}, header...)
	}
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nConnection: close\r\n%s\r\n\r\n", requestLine, strings.Join(header, "\r\n"))
	lab.Check(d.t, err)
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	lab.Check(d.t, err)
	return res
}

// ask returns what the test app mirrors of a GET, or else the status.
func (d door) ask(target string, header ...string) string {
	d.t.Helper()
	res := d.send("GET "+target, append(header, "Mirror:")...)
	body, err := io.ReadAll(res.Body)
	lab.Check(d.t, err)
	if res.StatusCode != http.StatusOK {
		return strconv.Itoa(res.StatusCode)
	}
	return string(body)
}

func (d door) wants(want, target string, header ...string) {
	d.t.Helper()
	lab.Equal(d.t, fmt.Sprint(target, header, " by ", d.name), d.ask(target, header...), want)
}

func basic(name, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(name+":"+password))
}

// setUsers stores the secret users, as the manual says.
func (f *fleet) setUsers(t *testing.T, name, password string, flags ...string) {
	lab.Need(t, "htpasswd")
	f.feed(t, f.lab.Outside.Must(slices.Concat([]string{"htpasswd", "-nb"}, flags, []string{name, password})...), "secret", "set", "users").OK()
}

// under is another route of notes, at a path.
func under(path string, rules ...string) string {
	return fmt.Sprintf("\n%s\npath = %q\n%s\n", publicRoute("notes.example.com"), path, strings.Join(rules, "\n"))
}

// metricsOf restarts a node on loopback so that it serves metrics, and returns a wait for some of them.
func metricsOf(t *testing.T, n *lab.Node) (await func(lines ...string)) {
	n.Env = append(n.Env, "MCP_AGENT_METRICS_LISTEN="+n.Machine.Addr(9100))
	n.Restart()
	return func(lines ...string) {
		t.Helper()
		lab.Await(t, func() error {
			text, err := lab.Body(http.Get("http://" + n.Machine.Addr(9100) + "/metrics"))
			return cmp.Or(err, lab.Has(text+"\n", lines...))
		})
	}
}
