//go:build vm

package vm

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// setsUpInSpiteOfTrouble takes two blank machines to a cluster, past failed checks and interruptions.
func setsUpInSpiteOfTrouble(f *fleet) {
	usual := lab.Patience
	lab.Patience = 25 * time.Minute // apt installs podman, under emulation
	defer func() { lab.Patience = usual }()
	refusesAnUnfitMachine(f)

	interruptInit(f, func(p *lab.Process) {
		p.Await("installing mcp")
		f.vps.Must("until grep -qs ^Unpacking /var/log/mcp-install.log; do sleep 2; done")
	})
	interruptInit(f, func(p *lab.Process) { p.Await("install: ") })
	interruptInit(f, func(p *lab.Process) {
		p.Await("admin: ")
		f.await(func() error { return lab.Same("the nodes", len(ask[[]subjects.Node](f, "node", "list")), 1) })
	})
	lab.Contains(f.t, f.must(f.initArgs()...), "install: skipped", "cluster: skipped", "admin: skipped", "agent: ok",
		"mcp doctor says", "nodes: ok (1 connected)", "*.example.com. 300 IN A "+f.vps.IP)
	lab.Equal(f.t, "the users", len(ask[[]subjects.User](f, "user", "list")), 2)

	addsHomeWithAPassword(f)
	neverReplaces(f)
	for _, vm := range f.both() {
		lab.Equal(f.t, "the agent's user", vm.Must("ps -o user:20= -C mcp-agent"), "mcp-agent")
		lab.Lacks(f.t, vm.Must("journalctl --no-pager; cat /var/log/mcp-install.log"), "mcp1_", "NKEY SEED", sudoPassword)
	}
	lab.Contains(f.t, f.vps.Must(asAgent+"podman info --format '{{.Version.Version}} {{.Host.Slirp4NetNS.Executable}}'"), "4.3.", "slirp4netns")
	lab.Contains(f.t, f.home.Must(asAgent+"podman info --format '{{.Version.Version}} {{.Host.RootlessNetworkCmd}}'"), "5.4.", "pasta")
}

func refusesAnUnfitMachine(f *fleet) {
	f.vps.Must("systemd-run --quiet --unit web systemd-socket-activate --listen 80 true; date --set '-10 min'")
	f.run(f.initArgs()...).Fails(1, "ports: FAILED (systemd-socket- has port 80", "clock: FAILED", "behind", "nothing was changed")
	f.vps.Must(`systemctl stop web; date --set '+10 min'
		nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }'
		nft 'add rule inet wall in tcp dport 443 drop; add rule inet wall in tcp dport 9556 reject'`)
	f.run(f.initArgs()...).Fails(1, "firewall: FAILED (vps.example.com cannot be reached from here on 443, 9556;", "nothing was changed")
	f.vps.Must("nft delete table inet wall")

	arm, err := filepath.Glob(lab.Root(f.t) + "/dist/*_arm64.deb")
	lab.Check(f.t, err)
	f.run(append(f.initArgs(), "--package", arm[0])...).Fails(1, "is for arm64, and the machine is amd64")

	lab.Equal(f.t, "what is left of mcp", f.vps.Run("ls -d /usr/bin/mcp* /usr/bin/podman /var/lib/mcp* /var/tmp/mcp*").Stdout, "")
	if _, err := os.Stat(f.laptop.Dir + "/.config"); err == nil {
		f.t.Fatal("a refused init wrote a profile")
	}
}

// interruptInit kills the CLI and its ssh once wait returns, as when a laptop's battery is empty.
func interruptInit(f *fleet, wait func(*lab.Process)) {
	cmd := f.onLaptop(append([]string{"mcp"}, f.initArgs()...)...)
	cmd.SysProcAttr.Setpgid = true
	p := f.laptop.StartCommand("init", cmd)
	wait(p)
	if p.Ended() {
		f.t.Fatalf("init ended before it was interrupted:\n%s", p.Log())
	}
	lab.Check(f.t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL))
	p.Wait()
	f.t.Logf("$ mcp init    # interrupted\n%s", p.Log())
}

const sudoPassword = "it's a $ecret"

func addsHomeWithAPassword(f *fleet) {
	f.home.Must(fmt.Sprintf("echo 'me ALL=(ALL) ALL' >/etc/sudoers.d/me; chpasswd <<'END'\nme:%s\nEND", sudoPassword))
	f.run("node", "add", "home", "--ssh", "me@home").Fails(1, "needs a password", "nothing was changed")

	onTerminal := f.onLaptop("script", "--quiet", "--return", "--command", "NO_COLOR=1 mcp node add home --ssh me@home", "/dev/null")
	keyboard, err := onTerminal.StdinPipe()
	lab.Check(f.t, err)
	p := f.laptop.StartCommand("node-add", onTerminal)
	p.Await("Password for sudo on me@home: ")
	_, err = io.WriteString(keyboard, sudoPassword+"\n")
	lab.Check(f.t, err)
	p.Await("install: ")
	code := p.Wait()
	f.t.Logf("$ mcp node add home --ssh me@home\n%s", p.Log())
	lab.Equal(f.t, "the exit code", code, 0)
	lab.Contains(f.t, p.Log(), "join: ok", "agent: ok", "nodes: ok (2 connected)")
	f.home.Must("echo 'me ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/me")
}

func neverReplaces(f *fleet) {
	lab.Contains(f.t, f.must("node", "add", "home", "--ssh", "me@home"), "install: skipped", "join: skipped")
	f.run("node", "add", "other", "--ssh", "me@home").Fails(1, "it is in this cluster already, as home")
	f.run("init", "me@home").Fails(1, "profile: FAILED", "never replaced")
	f.run("init", "me@home", "--config", f.laptop.Dir+"/second").Fails(1, "it is the node home of another cluster")
	lab.Contains(f.t, f.must(append(f.initArgs(), "--domain", "example.org")...), "cluster: warning", "to add example.org")
}

// servesThePublic deploys the definition that the guide has, with the test app for its image.
func servesThePublic(f *fleet) {
	blocks := lab.CodeBlocks(f.t, "getting-started.md")
	definition := blocks[slices.IndexFunc(blocks, func(b lab.CodeBlock) bool { return b.Language == "toml" })].Text
	asNotes := strings.NewReplacer("hello", "notes", "docker.io/library/nginx:stable", appImage, "= 80\n", "= 8080\n")
	f.laptop.Write("notes.toml", asNotes.Replace(definition))
	lab.Contains(f.t, f.must("deploy", "-f", "notes.toml"), "placed on home", "deploy: ok", "dns: ok", "https://notes.example.com")
	f.awaitBody("https://notes.example.com", "one")
	lab.Equal(f.t, "the client that the app sees", f.mustFetch("https://notes.example.com/header/X-Forwarded-For"), "["+f.lab.Outside.IP+"]")

	f.mustFetch("https://notes.example.com/say?text=hello")
	f.await(func() error { return lab.Has(f.must("logs", "notes"), "hello") })
	lab.Equal(f.t, "the user in the container", f.must("exec", "notes", "--", "id", "-u"), "0")
	lab.Equal(f.t, "the app's user on the node", strings.TrimSpace(f.home.Must("ps -o user:20= -C testapp")), "mcp-agent")
}
