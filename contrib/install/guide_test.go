package install

import (
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
)

// standIns are for what the lab lacks. systemctl runs a unit's command as its user, with only the right to bind low ports.
const standIns = `PATH=/usr/sbin:/usr/bin:/sbin:/bin
sudo() { if [ "$1" = -u ]; then user=$2; shift 2; runuser -u "$user" -- env -C / TMPDIR=/tmp "$@"; else "$@"; fi; }
apt() { dpkg --force-depends --install "$2"; }
systemctl() {
	key() { sed -n "s/^$1=//p" "/usr/lib/systemd/system/$unit.service"; }
	unit=$3
	setpriv --reuid "$(key User)" --regid "$(key User)" --init-groups --inh-caps +net_bind_service --ambient-caps +net_bind_service \
		env -C / TMPDIR=/tmp $(key ExecStart) >"$unit.log" 2>&1 </dev/null &
	until grep -q ' ready"' "$unit.log"; do kill -0 $! || { cat "$unit.log"; exit 1; }; sleep 0.1; done
}
`

// followTheGuide types the commands of docs/install.md on a VPS and a home server, and returns the VPS.
func followTheGuide(t *testing.T, deb string) *lab.Machine {
	l := lab.New(t)
	blocks, firstService := codeBlocks(t, "install.md", "sh"), codeBlocks(t, "getting-started.md", "toml")[0]
	lab.Equal(t, "the guide's blocks", len(blocks), 3)
	vps, home := l.Machine("vps"), l.BehindNAT("home")
	resolver := l.Resolver("hello.example.com. A "+vps.IP, "vps.example.com. A "+vps.IP)
	typeOn := func(m *lab.Machine, commands string) string {
		t.Helper()
		return m.Must("env", "MCP_MASTER_DNS_RESOLVERS="+resolver.Addr, "sh", "-ec", standIns+commands)
	}
	for _, m := range []*lab.Machine{vps, home} {
		// What dpkg and useradd write stays on the lab's machine. Rootless podman has no network here, so the agent finds Docker.
		m.Must("sh", "-ec", `for dir in usr etc var/log; do mkdir -p /run/up/$dir /run/work/$dir; mount -t overlay -o lowerdir=/$dir,upperdir=/run/up/$dir,workdir=/run/work/$dir overlay /$dir; done
			mkdir -p /var/lib/dpkg/updates /var/lib/dpkg/info; touch /var/lib/dpkg/status /run/docker.sock
			echo "$0 vps.example.com" >hosts; mount --bind hosts /etc/hosts
			mount --bind "${1#unix://}" /run/docker.sock; chmod 666 /run/docker.sock; cp "$2" .`, vps.IP, m.Engine(lab.Docker).Socket, deb)
		typeOn(m, strings.ReplaceAll(blocks[0], "amd64", runtime.GOARCH))
	}
	printed := strings.Fields(typeOn(vps, blocks[1]))
	typeOn(home, "echo "+printed[len(printed)-1]+" | "+blocks[2])
	lab.Await(t, func() error {
		return lab.Same("the healthy nodes", strings.Count(typeOn(vps, "mcp node list"), " healthy "), 2)
	})
	image := l.Push("nginx:stable", "one", func(c *v1.Config) { c.Env = append(c.Env, "LISTEN=:80") })
	vps.Write("hello.toml", strings.Replace(firstService, "docker.io/library/nginx:stable", image, 1))
	out := typeOn(vps, "mcp deploy -f hello.toml; mcp doctor")
	t.Log("\n" + out)
	lab.Contains(t, out, "dns: ok\n", "https://hello.example.com\n", "urls: ok (reached from this machine: 1)")
	return vps
}

func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	for _, block := range lab.CodeBlocks(t, page) {
		if block.Language == language {
			blocks = append(blocks, block.Text)
		}
	}
	return blocks
}
