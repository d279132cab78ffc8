package formats

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

var keep = flag.String("keep", "", "make testdata/NAME.tar.gz with this version")

const (
	masterDir, agentDir = "/var/lib/mcp-master", "/var/lib/mcp-agent"
	profile             = masterDir + "/admin/mcp.toml"
	definition          = `name = "notes"
comment = "kept"
secrets = ["TOKEN=notes-token"]
[[components]]
name = "web"
exec = ["testapp"]
env = ["LISTEN=:8080", "VERSION=%s"]
volumes = ["data:data"]
[[components.routes]]
hostname = "notes.example.com"
public = true
container_port = 8080
`
)

// A site is one machine that is master, edge and host, at the usual paths.
type site struct {
	*lab.Machine
	t *testing.T
}

func newSite(t *testing.T) site { return site{lab.New(t).Machine("vps"), t} }

func (s site) mcp(args ...string) lab.Result {
	s.t.Helper()
	return s.Run(append([]string{"mcp", "--config", profile}, args...)...)
}

func (s site) startMaster() *lab.Process {
	p := s.Start("master", "mcp-master", "server")
	p.Await("master ready")
	return p
}

func (s site) startAgent() *lab.Process {
	p := s.Start("agent", "mcp-agent", "server")
	p.Await("agent ready")
	return p
}

// await asks the app through the edge. The certificate may have expired since it was kept.
func (s site) await(path, want string) {
	s.t.Helper()
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return s.Dial(ctx, network, "127.0.0.1:443")
		}}}
	lab.Await(s.t, func() error {
		body, err := lab.Body(client.Get("https://notes.example.com" + path))
		return cmp.Or(err, lab.Same(path, body, want))
	})
}

func (s site) fill() {
	s.Must("mcp-master", "init", "--dir", masterDir, "--address", "127.0.0.1:9555")
	lab.Edit(s.t, filepath.Join(s.Dir, masterDir, "mcp-master.toml"), "[server]", "dns.check = false\ndns.resolvers = [\"127.0.0.1\"]\n[server]")
	master := s.startMaster()
	s.Must("mcp-agent", "join", s.mcp("node", "add", "vps", "--edge").OK(), "--dir", agentDir, "--runtime", "process")
	agent := s.startAgent()
	lab.Await(s.t, func() error { return lab.Has(s.mcp("node", "list").Stdout, "healthy") })
	s.Must("sh", "-c", "printf hush | mcp --config "+profile+" secret set notes-token")
	for _, version := range []string{"one", "two"} {
		s.mcp("deploy", "-f", s.Write("notes.toml", fmt.Sprintf(definition, version))).OK()
	}
	s.await("/write?path=data/note&text=early", "")
	s.mcp("snapshot", "notes").OK()
	s.await("/write?path=data/note&text=late", "")
	s.mcp("user", "add", "ci", "--role", "deployer", "--service", "notes", "--dir", "/var/lib/ci").OK()
	s.mcp("events", "--durable", "reader").OK()
	s.Must("mcp-master", "backup", "/var/lib/backup.tar")
	agent.Stop()
	master.Stop()
}

func TestStoredFormatsOpen(t *testing.T) {
	if *keep != "" {
		s := newSite(t)
		s.fill()
		path, _ := filepath.Abs("testdata/" + *keep + ".tar.gz")
		s.Must("tar", "-czf", path, "-C", "/var/lib", "mcp-master", "mcp-agent", "ci", "backup.tar")
	}
	paths, err := filepath.Glob(filepath.Join(lab.Root(t), "contrib/formats/testdata/*.tar.gz"))
	lab.Check(t, cmp.Or(err, lab.Same("finding some", len(paths) > 0, true)))
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			s := newSite(t)
			s.Must("tar", "-xzf", path, "-C", "/var/lib")
			s.open()
		})
	}
}

func (s site) open() {
	t := s.t
	s.startAgent()
	s.await("/", "two")
	s.await("/env/TOKEN", "hush")
	s.await("/file?path=data/note", "late")

	master := s.startMaster()
	whole := func() {
		lab.Await(t, func() error { return lab.Has(s.mcp("ps").Stdout, "running", "kept") })
		lab.Contains(t, s.mcp("show", "notes").OK(), "VERSION=two")
		lab.Contains(t, s.mcp("user", "list").OK(), "deployer of notes")
		lab.Contains(t, s.mcp("events", "durable", "list").OK(), "reader")
		lab.Contains(t, s.mcp("secret", "list").OK(), "notes-token")
		lab.Contains(t, s.Must("mcp", "--config", "/var/lib/ci", "history", "notes"), "current")
	}
	whole()
	lab.Lacks(t, s.mcp("status").OK(), "attention")
	master.Stop()
	s.Must("mv", masterDir, "/var/lib/lost")
	s.Must("mcp-master", "restore", "/var/lib/backup.tar", "--dir", masterDir)
	s.Must("cp", "-aT", "/var/lib/lost/snapshots", masterDir+"/snapshots")
	s.Must("cp", "-aT", "/var/lib/lost/admin", masterDir+"/admin")
	s.startMaster()
	whole()

	s.mcp("rollback", "notes").OK()
	s.await("/", "one")
	s.await("/env/TOKEN", "hush")
	var snapshots []subjects.Snapshot
	lab.Check(t, json.Unmarshal([]byte(s.mcp("snapshot", "list", "--json").OK()), &snapshots))
	s.mcp("restore", "notes", "--snapshot", snapshots[0].ID, "--yes").OK()
	s.await("/file?path=data/note", "early")
}

func TestJSONOutput(t *testing.T) {
	s := newSite(t)
	s.fill()
	s.startMaster()
	s.startAgent()
	s.await("/", "two")
	var lines []string
	for _, command := range []string{"deploy -f notes.toml", "deploy -f notes.toml --dry-run", "version", "ps", "list", "status", "status notes", "show notes", "history notes", "logs notes",
		"node list", "node add spare", "agent status", "master list", "edge list", "edge status", "route list", "dns", "dns check", "cert list", "user list", "secret list", "snapshot list",
		"events --kind deploy", "events durable list", "top", "doctor", "validate notes.toml", "sync --prune --dry-run", "restart notes", "rollback notes", "undeploy notes"} {
		var value any
		result := s.mcp(append(strings.Fields(command), "--json")...)
		if err := json.NewDecoder(strings.NewReader(result.Stdout)).Decode(&value); err != nil {
			t.Fatalf("%s: %v: %s", command, err, result.Stderr)
		}
		lines = append(lines, shape(command+": ", value)...)
	}
	lab.Promised(t, "testdata/json.txt", lines)
}

// shape returns the path and the type of each value, but for those that are left out when they happen to be zero.
func shape(path string, value any) (lines []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			if key != "clock_offset" && key != "restarts" {
				lines = append(lines, shape(path+"."+key, inner)...)
			}
		}
	case []any:
		for _, inner := range value {
			lines = append(lines, shape(path+"[]", inner)...)
		}
	case nil:
	default:
		lines = append(lines, fmt.Sprintf("%s %T", path, value))
	}
	return lines
}
