package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// guides are in the order in which they build on each other.
var guides = []string{"getting-started.md", "guides/deploy-a-compose-app.md", "guides/add-a-login.md",
	"guides/back-up-and-recover.md", "guides/run-a-database.md", "guides/deploy-from-ci.md"}

// TestTheGuides saves each file that the guides show, types each command, and compares what it prints.
// The commands that need SSH are left to contrib/vm, and those for a disaster to the tests of disasters.
func TestTheGuides(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(filepath.Join(lab.Root(t), "docs/guides/*.md"))
	lab.Check(t, err)
	lab.Equal(t, "the number of guides", len(pages), len(guides)-1)

	r := newReader(t)
	for _, name := range guides {
		for _, block := range lab.CodeBlocks(t, name) {
			text := r.ownValues.Replace(block.Text)
			if block.Language == "console" {
				r.typeCommands(text)
			} else if file, ok := block.FileName(); ok {
				r.laptop.Write(file, text)
			}
		}
	}
}

// A reader has the laptop, the VPS and the home server of the guides.
type reader struct {
	t       *testing.T
	laptop  *lab.Machine
	profile string
	// ownValues are what the reader types in place of the guides' examples, and at their prompts.
	ownValues *strings.Replacer
}

func newReader(t *testing.T) *reader {
	l := lab.New(t)
	lab.Need(t, "curl", "htpasswd", "openssl")
	vps, home, laptop := l.Machine("vps"), l.BehindNAT("home"), l.Machine("laptop")
	resolver := l.Resolver("hello.example.com. A "+vps.IP, "notes.example.com. A "+vps.IP)
	acme := l.Pebble(resolver.Addr, nil)
	c := l.Cluster(vps, append(acme.Env, "MCP_MASTER_DNS_CHECK=true", "MCP_MASTER_DNS_RESOLVERS="+resolver.Addr)...)
	c.Join(vps, lab.NodeOptions{Role: subjects.RoleMaster, Edge: true, Engine: withPublicImages(t, l, vps)})
	c.Join(home, lab.NodeOptions{NoAddress: true, Engine: withPublicImages(t, l, home)})

	laptop.Write("roots.pem", acme.RootPEM)
	laptop.Must("mount", "--bind", laptop.Write("hosts", vps.IP+" hello.example.com notes.example.com\n"), "/etc/hosts")
	storage := l.Machine("storage").S3Repository()
	return &reader{t: t, laptop: laptop, profile: c.Profile, ownValues: strings.NewReplacer(
		"s3:https://s3.example.com/fleet", storage.URL, "your-key-id", lab.S3Key, "your-secret-key", lab.S3Secret,
		"htpasswd -nB alice", "htpasswd -nbB alice apple", "htpasswd -cB users alice", "htpasswd -cbB users alice apple",
		"htpasswd -B users bob", "htpasswd -bB users bob banana", "-u alice", "-u alice:apple",
		"New password:\n", "", "Re-type new password:\n", "", "Enter host password for user 'alice':\n", "",
		`"$MCP_PROFILE"`, `"$(cat profile.txt)"`,
	)}
}

// startPostgres does for Debian's PostgreSQL what the entrypoint of the public image does.
const startPostgres = `[ -e $PGDATA/PG_VERSION ] || { echo "$POSTGRES_PASSWORD" >/tmp/password &&
	initdb --pwfile /tmp/password --auth-local trust && echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf; };
	exec postgres -k $PGHOST -c listen_addresses='*'`

// withPublicImages starts an engine for which Docker Hub is the lab's registry. There, the test app stands in for each web app.
func withPublicImages(t *testing.T, l *lab.Lab, m *lab.Machine) *lab.Engine {
	m.Write("etc/containers/registries.conf", "[[registry]]\nprefix = \"docker.io\"\nlocation = \""+lab.RegistryAddr+"\"\ninsecure = true\n")
	for image, port := range map[string]string{"library/nginx:stable": "80", "neosmemo/memos:stable": "5230"} {
		l.Push(image, "one", func(c *v1.Config) { c.Env = append(c.Env, "LISTEN=:"+port) })
	}
	programs := m.Must("sh", "-c", "tar -tf $0 | grep -m1 'lib/postgresql/[0-9]*/bin/$'", lab.Unpacked(t, "debian")+"/root.tar")
	engine := m.Engine(lab.Podman)
	engine.Must("import", "--change", "USER postgres", "--change", "ENV PGDATA=/var/lib/postgresql/data", "--change", "ENV PGHOST=/tmp",
		"--change", "ENV PATH="+strings.TrimPrefix(programs, ".")+":/usr/bin:/bin", "--change", "STOPSIGNAL SIGINT",
		"--change", "CMD "+strings.Join(strings.Fields(startPostgres), " "),
		lab.Unpacked(t, "debian")+"/root.tar", "docker.io/library/postgres:17")
	return engine
}

func (r *reader) typeCommands(text string) {
	for _, command := range lab.Commands(text) {
		if strings.HasPrefix(command.Line, "mcp init ") || strings.Contains(command.Line, " --ssh ") {
			continue
		}
		cmd := r.laptop.Command("sh", "-c", "exec 2>&1; "+command.Line)
		cmd.Env = append(cmd.Env, "MCP_CONFIG="+r.profile, "CURL_CA_BUNDLE=roots.pem")
		result := lab.Run(r.t, cmd)
		r.t.Logf("$ %s\n%s", command.Line, result.Stdout)
		if err := command.Printed(result.Stdout); err != nil {
			r.t.Error(err)
		}
		// The CLI starts an error with its command's name.
		if failed := result.Err() != nil; failed != strings.HasPrefix(command.Output, "mcp ") {
			r.t.Errorf("%s: %v", command.Line, result.Err())
		}
	}
}
