package install

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
)

// TestInstall builds from a clone, so it sees only what is committed.
func TestInstall(t *testing.T) {
	l := lab.New(t)
	lab.Need(t, "git", "make", "dpkg-deb", "systemd-analyze", "man")
	clone, prefix := filepath.Join(t.TempDir(), "mcp"), t.TempDir()
	host := func(args ...string) string {
		out, err := exec.Command(args[0], args[1:]...).CombinedOutput() // a first build takes minutes
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	host("git", "clone", "--quiet", "file://"+lab.Root(t), clone)
	commit := host("git", "-C", clone, "rev-parse", "--short=12", "HEAD")
	host("make", "-C", clone, "install", "PREFIX="+prefix)
	host("make", "-C", clone, "dist", "TARGETS=linux/"+runtime.GOARCH)
	dist := filepath.Join(clone, "dist")
	lab.Equal(t, "the files with checksums", strings.Count(host("sh", "-c", `cd "$0" && sha256sum --check SHA256SUMS`, dist), ": OK"), 2)

	t.Run("from the clone", func(t *testing.T) { tryDev(t, l.Machine("laptop"), prefix+"/bin/mcp", commit) })
	t.Run("from the package", func(t *testing.T) {
		debs, _ := filepath.Glob(dist + "/*.deb")
		m := followTheGuide(t, debs[0])
		m.Must("dpkg", "--force-depends", "--install", debs[0])
		lab.Equal(t, "the ranges of ids", m.Must("grep", "-c", "^mcp-agent:", "/etc/subuid"), 1)
		for _, unit := range []string{"mcp-agent", "mcp-master"} {
			result := m.Run("systemd-analyze", "verify", "/usr/lib/systemd/system/"+unit+".service")
			lab.Lacks(t, result.OK()+result.Stderr, "mcp")
		}
		lab.Contains(t, m.Must("cat", "/usr/lib/systemd/system/mcp-agent.service"), "\nKillMode=process\n")
		lab.Contains(t, m.Must("man", "-l", "/usr/share/man/man1/mcp-deploy.1.gz"), "--dry-run")
		lab.Contains(t, m.Must("bash", "-c", ". /usr/share/bash-completion/completions/mcp; complete -p mcp"), "__start_mcp")
		m.Run("/usr/bin/mcp-master", "init", "--dir", "/var/lib/mcp-master", "--address", m.Addr(9555)).Fails(2, "sudo -u mcp-master")
		tryDev(t, m, "/usr/bin/mcp", commit)
		m.Must("dpkg", "--force-depends", "--purge", "mcp")
		m.Must("test", "!", "-e", "/usr/bin/mcp", "-a", "-e", "/var/lib/mcp-master/keys.json")
	})
	t.Run("the master's container", func(t *testing.T) {
		m := l.Machine("host")
		podman := m.Engine(lab.Podman)
		podman.Must("build", "-t", "mcp-master", "-f", clone+"/contrib/packaging/Containerfile", clone+"/bin")
		podman.Must("run", "--rm", "-v", "mcp:/data", "mcp-master", "init", "--dir", "/data", "--address", m.Addr(9555))
		podman.Must("run", "-d", "--name", "mcp-master", "-v", "mcp:/data", "-p", "9555-9556:9555-9556", "mcp-master")
		podman.Must("cp", "mcp-master:/data/admin", "profile")
		lab.Await(t, func() error {
			return l.Outside.Run(prefix+"/bin/mcp", "--config", m.Dir+"/profile", "node", "add", "vps").Err()
		})
	})
}

const app = "name = \"hello\"\n[[components]]\nname = \"web\"\nexec = [\"sh\", \"-c\", \"exec busybox httpd -f -p 127.0.0.1:$PORT\"]\n[[components.routes]]\nhostname = \"hello.localhost\"\npublic = true\n"

func tryDev(t *testing.T, m *lab.Machine, mcp, commit string) {
	lab.Contains(t, m.Must(mcp, "version"), "commit "+commit)
	dev := m.Start("dev", mcp, "dev", "--runtime", "process")
	dev.Await("mcp node list")
	profile := regexp.MustCompile(`MCP_CONFIG=(\S+)`).FindStringSubmatch(dev.Log())[1]
	lab.Contains(t, m.Must(mcp, "--config", profile, "deploy", "-f", m.Write("hello.toml", app)), "edge: ok", "https://hello.localhost:")
	dev.Stop()
}
