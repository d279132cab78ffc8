package e2e

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func notesWithData(f *fleet) string {
	return service("notes", container("web", f.lab.Push("notes:v1", "one")), `volumes = ["data:/data"]`, publicRoute("notes.example.com"))
}

func TestStreamsReachAContainer(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.Deploy(notesWithData(f)).OK()

		cat := f.Command("exec", "notes", "sh", "-c", "cat; echo problem >&2; exit 7")
		cat.Stdin = strings.NewReader("binary \x00\xff\r\n")
		result := lab.Run(t, cat)
		lab.Equal(t, "the result", []any{result.Stdout, result.Stderr, result.Code}, []any{"binary \x00\xff\r\n", "problem\n", 7})

		f.Must("exec", "notes", "sh", "-c", "mkdir /data/own && busybox chown 999:998 /data/own && ln -s /bin /data/out")
		local := f.lab.Outside.Write("app.conf", "colour = blue")
		lab.Check(t, os.Chmod(local, 0o640))
		f.Must("push", local, "notes", "/data/own/sub/")
		lab.Equal(t, "the file", f.Must("exec", "notes", "stat", "-c", "%a %u:%g", "/data/own/sub/app.conf"), "640 999:998")
		f.Run("push", local, "notes", "out/sh").Fails(1, "leads out of the volume")

		follower := f.lab.Outside.StartCommand("logs", f.Command("logs", "notes", "-f"))
		f.public.Must(notesURL + "/say?text=before")
		f.public.Must(notesURL + "/exit?code=3")
		lab.Await(t, func() error { return lab.Same("the starts", strings.Count(follower.Log(), "starting"), 2) })
		f.public.Must(notesURL + "/say?text=after")
		follower.Await("after")
		const log = "starting one\nbefore\ntold to exit\nstarting one\nafter"
		lab.Equal(t, "the followed log", follower.Log(), log+"\n")
		lab.Equal(t, "the stored log", f.Must("logs", "notes"), log)
		follower.Stop()

		f.Must("stop", "notes")
		lab.Equal(t, "the file of a stopped service", f.Must("pull", "notes", "own/sub/app.conf", "-"), "colour = blue")
		lab.Equal(t, "the helpers", f.engine.Containers("mcp-*"), "[]")

		f.Must("undeploy", "notes")
		f.engine.Must("volume", "create", "stranger")
		lab.Contains(t, f.Must("purge", "notes", "--yes"), "deleted: data on rift")
		lab.Equal(t, "the volumes", f.engine.Must("volume", "ls", "--quiet"), "stranger")
	})
}

func TestChattyContainersLogIsBounded(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.Deploy(service("notes", container("web", f.lab.Push("app:v1", "one")))).OK()
		f.Must("exec", "notes", "--", "sh", "-c", "(busybox yes "+strings.Repeat("x", 999)+" | head -n 35000; echo finished) > /proc/1/fd/1")
		lab.Await(t, func() error { return lab.Has(f.Must("logs", "notes", "-n", "1"), "finished") })
		path := f.engine.Must("inspect", "--format", map[string]string{lab.Docker: "{{.LogPath}}", lab.Podman: "{{.HostConfig.LogConfig.Path}}"}[engine], f.engine.Containers("*")[0])
		size, err := strconv.Atoi(f.worker.Machine.Must("sh", "-c", `cat "$0"* | wc -c`, path))
		lab.Check(t, err)
		if size == 0 || size > 20<<20 {
			t.Errorf("the engine keeps %d bytes of 35 MB of output", size)
		}
	})
}

// openTerminal returns both ends of a terminal, and what it shows.
func openTerminal(t *testing.T) (keyboard, tty *os.File, screen *capture) {
	keyboard, tty, err := pty.Open()
	lab.Check(t, err)
	t.Cleanup(func() { lab.Check(t, errors.Join(tty.Close(), keyboard.Close())) })
	lab.Check(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	screen = &capture{t: t}
	go func() { _, _ = io.Copy(screen, keyboard) }()
	return keyboard, tty, screen
}

func TestExecHasATerminal(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		f := containerFleet(t, engine)
		f.Deploy(notesWithData(f)).OK()
		terminal, tty, screen := openTerminal(t)
		cooked, err := term.GetState(int(tty.Fd()))
		lab.Check(t, err)

		cmd := f.Command("exec", "notes", "sh")
		cmd.Stdin, cmd.Stdout = tty, tty
		shell := f.lab.Outside.StartCommand("shell", cmd)
		typeUntil := func(line, want string) {
			lab.Await(t, func() error {
				fmt.Fprintln(terminal, line)
				return lab.Has(screen.String(), want)
			})
		}
		typeUntil("stty size", "30 100")
		lab.Check(t, pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 120}))
		shell.Signal(syscall.SIGWINCH)
		typeUntil("stty size", "50 120")

		// Ctrl-C is for the command in the container, and not for the CLI.
		fmt.Fprintln(terminal, "sh -c 'echo $((6*7))asleep; exec sleep 1000'")
		screen.await("42asleep")
		typeUntil("\x03echo $((7*7))awake", "49awake")
		fmt.Fprintln(terminal, "\nexit 5")
		lab.Equal(t, "the exit code", shell.Wait(), 5)
		after, err := term.GetState(int(tty.Fd()))
		lab.Check(t, err)
		lab.Equal(t, "the terminal's settings", *after, *cooked)
	})
}

// A memoryWatch finds how far each of some programs grows.
type memoryWatch map[string]*lab.Process

const flatMemory = 200 << 20

// large is a size that would outgrow flatMemory if it were kept. The race detector multiplies the time and the memory of every byte.
func large() int64 {
	if lab.Race() {
		return 192 << 20
	}
	return 1 << 30
}

func (w memoryWatch) during(t *testing.T, do func()) {
	t.Helper()
	before := map[string]uint64{}
	for name, p := range w {
		before[name] = p.PeakMemory()
	}
	do()
	for name, p := range w {
		grown := p.PeakMemory() - before[name]
		if t.Logf("%s grew by %d MiB", name, grown>>20); grown > flatMemory {
			t.Fail()
		}
	}
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func TestLargeFileAndStalledReaderKeepMemoryFlat(t *testing.T) {
	t.Parallel()
	size := large()
	f := containerFleet(t, lab.Podman)
	f.Deploy(notesWithData(f)).OK()
	sent, received := crc32.NewIEEE(), crc32.NewIEEE()

	memoryWatch{"master": f.Master.Process, "agent": f.worker.Process}.during(t, func() {
		push := f.Command("push", "-", "notes", "big")
		push.Stdin = io.TeeReader(noise(size), sent)
		lab.Run(t, push).OK()

		pipe, output, err := os.Pipe()
		lab.Check(t, err)
		defer pipe.Close()
		pull := f.Command("pull", "notes", "big", "-")
		pull.Stdout = output
		puller := f.lab.Outside.StartCommand("pull", pull)
		output.Close()
		_, err = io.CopyN(received, pipe, 1)
		lab.Check(t, err)
		memoryWatch{"CLI": puller}.during(t, func() {
			seen := map[time.Time]bool{}
			lab.Await(t, func() error { // while nothing is read
				seen[*f.AwaitNode("rift", subjects.NodeHealthy).LastHeartbeat] = true
				return lab.Same("the heartbeats", len(seen), 4)
			})
			_, err = io.CopyN(received, pipe, size-(16<<20))
			lab.Check(t, err)
		})
		_, err = io.Copy(received, pipe)
		lab.Check(t, err)
		lab.Equal(t, "the exit code", puller.Wait(), 0)
	})
	lab.Equal(t, "the checksum", received.Sum32(), sent.Sum32())
	lab.Lacks(t, f.Master.Log(), "node.down")
}

func TestStreamsOnASlowLinkBehindNAT(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	c := l.Cluster(l.Machine("hub"), "MCP_MASTER_TIMEOUTS_HEALTH_CHECK=2s")
	home := l.BehindNAT("home")
	c.Join(home, lab.NodeOptions{NoAddress: true, Engine: home.Engine(lab.Podman)})
	c.Deploy(service("notes", container("web", l.Push("notes:v1", "one")), `volumes = ["data:/data"]`)).OK()
	lab.Equal(t, "the log", c.Must("logs", "notes"), "starting one")
	c.Must("exec", "notes", "sh", "-c", "head -c 3000000 /dev/urandom >/data/f; echo old >/data/g")

	// The file takes 12 s, and the queue would hold all of it.
	home.Must("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "2mbit", "burst", "32k", "limit", "8m")
	lab.Equal(t, "the length", len(c.Run("pull", "notes", "f", "-").Stdout), 3000000)
	lab.Lacks(t, c.Master.Log(), "node.down")

	// A push that is cut short changes nothing.
	input, feed, err := os.Pipe()
	lab.Check(t, err)
	defer input.Close()
	defer feed.Close()
	push := c.Command("push", "-", "notes", "g")
	push.Stdin = input
	pusher := l.Outside.StartCommand("push", push)
	fmt.Fprint(feed, "half")
	lab.Await(t, func() error { return lab.Has(c.Must("exec", "notes", "ls", "-A", "/data"), ".mcp-push") })
	pusher.Signal(syscall.SIGINT)
	lab.Equal(t, "the exit code", pusher.Wait(), 1)
	lab.Await(t, func() error { return lab.Same("the files", c.Must("exec", "notes", "ls", "-A", "/data"), "f\ng") })
	lab.Equal(t, "the file", c.Must("pull", "notes", "g", "-"), "old")
}
