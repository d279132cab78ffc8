//go:build vm

package vm

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

const (
	registry = "registry.example.com"
	// appImage is the test app, which listens on port 8080 and answers "one".
	appImage = registry + "/notes:v1.4.0"
)

// A fleet is a VPS with Debian 12, a home server with Debian 13 behind NAT, a laptop, and the internet around them.
type fleet struct {
	t         *testing.T
	lab       *lab.Lab
	vps, home *lab.VM
	laptop    *lab.Machine
	acme      *lab.Pebble
	browser   *http.Client
}

func cached(t *testing.T, names ...string) string {
	return filepath.Join(lab.Root(t), ".cache", "vm", filepath.Join(names...))
}

// bootMachines starts both machines from one of their disks. They trust the lab's registry and ACME server.
func bootMachines(t *testing.T, disk string) *fleet {
	l := lab.New(t)
	f := &fleet{t: t, lab: l, laptop: l.Machine("laptop")}
	f.vps = l.VM("vps", lab.VMOptions{Disk: cached(t, "bookworm", disk)})
	f.home = l.VM("home", lab.VMOptions{Disk: cached(t, "trixie", disk), BehindNAT: true})

	records := []string{registry + ". A " + l.Outside.IP}
	for _, name := range []string{"vps", "notes", "on-vps", "on-home", "db", "mcp"} {
		records = append(records, name+".example.com. A "+f.vps.IP)
	}
	resolver := l.ResolverOn(53, records...)
	f.acme = l.Pebble(resolver.Addr, map[string]any{"httpPort": 80, "tlsPort": 443})
	root := lab.Issue(t, nil, "registries", 24*time.Hour)
	l.ServeRegistryTLS(lab.Issue(t, root, registry, 24*time.Hour))
	l.Push("notes:v1.4.0", "one", func(c *v1.Config) { c.Env = append(c.Env, "LISTEN=:8080") })

	f.laptop.Must("mount", "--bind", f.laptop.Write("resolv.conf", "nameserver "+l.Outside.IP+"\n"), "/etc/resolv.conf")
	f.laptop.Write("roots.pem", f.acme.RootPEM)
	ssh := f.laptop.Write("bin/ssh", "#!/bin/sh\nexec /usr/bin/ssh -F "+l.SSHConfig()+" \"$@\"\n")
	lab.Check(t, os.Chmod(ssh, 0o755))
	toVPS := func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address)
		return l.Outside.Dial(ctx, network, net.JoinHostPort(f.vps.IP, port))
	}
	transport := &http.Transport{DialContext: toVPS, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: f.acme.Roots}}
	f.browser = &http.Client{Transport: transport, Timeout: time.Minute}

	for _, vm := range f.both() {
		vm.AwaitSSH()
		vm.Must(fmt.Sprintf(`mkdir -p /usr/local/share/ca-certificates; cd /usr/local/share/ca-certificates
			echo '%s' >registry.crt; echo '%s' >acme.crt
			if [ -e /etc/ssl/certs/ca-certificates.crt ]; then cat *.crt >>/etc/ssl/certs/ca-certificates.crt; fi`, root.PEM, f.acme.Cert.PEM))
	}
	// One more account, so that the two machines give the users of containers different ids of their own.
	f.home.Must("useradd --create-home other")
	t.Cleanup(f.holdMachines)
	t.Cleanup(f.showLogs)
	return f
}

func (f *fleet) both() []*lab.VM { return []*lab.VM{f.vps, f.home} }

// in returns the fleet for a part, whose services are undeployed when it ends.
func (f *fleet) in(t *testing.T) *fleet {
	part := *f
	part.t, part.vps, part.home = t, f.vps.In(t), f.home.In(t)
	t.Cleanup(func() {
		part.showLogs()
		for _, s := range ask[[]subjects.Service](&part, "list") {
			if s.Wanted != subjects.WantedUndeployed {
				part.must("undeploy", s.Name)
			}
		}
	})
	return &part
}

func (f *fleet) showLogs() {
	for _, vm := range f.both() {
		if f.t.Failed() {
			f.t.Logf("the log of %s:\n%s", vm.Name, vm.Run("journalctl --unit 'mcp-*' --lines 25 --no-pager --output cat").Stdout)
		}
	}
}

func (f *fleet) initArgs() []string {
	return []string{"init", "root@vps.example.com", "--domain", "example.com", "--email", "me@example.com", "--acme", f.acme.Directory}
}

// onLaptop prepares a command that finds the mcp of dist, and an ssh that knows the machines.
func (f *fleet) onLaptop(args ...string) *exec.Cmd {
	path := strings.Join([]string{f.laptop.Dir + "/bin", lab.Root(f.t) + "/dist/linux/amd64", "/usr/bin", "/bin"}, ":")
	return f.laptop.Command(append([]string{"env", "HOME=" + f.laptop.Dir, "PATH=" + path, "SSL_CERT_FILE=" + f.laptop.Dir + "/roots.pem"}, args...)...)
}

// run runs the CLI, and logs what a user would read.
func (f *fleet) run(args ...string) lab.Result {
	f.t.Helper()
	began := time.Now()
	result := lab.Run(f.t, f.onLaptop(append([]string{"mcp"}, args...)...))
	f.t.Logf("$ mcp %s    # %v\n%s%s", strings.Join(args, " "), time.Since(began).Round(time.Second), result.Stdout, result.Stderr)
	return result
}

func (f *fleet) must(args ...string) string {
	f.t.Helper()
	return f.run(args...).OK()
}

func ask[T any](f *fleet, args ...string) (v T) {
	f.t.Helper()
	out := lab.Run(f.t, f.onLaptop(append(append([]string{"mcp"}, args...), "--json")...)).OK()
	lab.Check(f.t, json.Unmarshal([]byte(out), &v))
	return v
}

func (f *fleet) deploy(definition string) lab.Result {
	f.t.Helper()
	return f.run("deploy", "-f", f.laptop.Write("service.toml", definition))
}

// app defines the test app as on-NODE, at https://on-NODE.example.com. The keys are its component's.
func app(node string, keys ...string) string {
	return fmt.Sprintf(`name = "on-%[1]s"
node = %[1]q
[[components]]
name = "web"
image = %[2]q
%[3]s
[[components.routes]]
hostname = "on-%[1]s.example.com"
public = true
container_port = 8080
`, node, appImage, strings.Join(keys, "\n"))
}

func urlOf(vm *lab.VM) string { return "https://on-" + vm.Name + ".example.com" }

// fetch wants a certificate of the ACME server.
func (f *fleet) fetch(url string) (string, error) { return lab.Body(f.browser.Get(url)) }

func (f *fleet) mustFetch(url string) string {
	f.t.Helper()
	body, err := f.fetch(url)
	lab.Check(f.t, err)
	return body
}

func (f *fleet) awaitBody(url, want string) {
	f.t.Helper()
	f.await(func() error {
		body, err := f.fetch(url)
		if err != nil {
			return err
		}
		return lab.Same(url, body, want)
	})
}

// await is lab.Await with pauses, since each try takes time from an emulated machine.
func (f *fleet) await(condition func() error) {
	f.t.Helper()
	lab.Await(f.t, func() error {
		err := condition()
		if err != nil {
			time.Sleep(2 * time.Second)
		}
		return err
	})
}

func (f *fleet) awaitDoctor(finding string) {
	f.t.Helper()
	f.await(func() error { return lab.Has(lab.Run(f.t, f.onLaptop("mcp", "doctor")).Stdout, finding) })
}

func (f *fleet) awaitHealthyNodes() {
	f.t.Helper()
	f.await(func() error {
		out := lab.Run(f.t, f.onLaptop("mcp", "node", "list"))
		return lab.Same("the healthy nodes in\n"+out.Stdout+out.Stderr, strings.Count(out.Stdout, " healthy "), 2)
	})
}

// asAgent starts a command that runs as the agent's user, with its podman.
const asAgent = "cd /; runuser -u mcp-agent -- env XDG_RUNTIME_DIR=/run/user/$(id -u mcp-agent) "

// containerRuns identifies the run of each of a machine's containers, so that a restart shows.
func containerRuns(vm *lab.VM) string {
	return vm.Must(asAgent + "podman ps --sort id --format '{{.ID}} {{.Pid}} {{.StartedAt}}'")
}
