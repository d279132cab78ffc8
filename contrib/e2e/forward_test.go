package e2e

import (
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// forward returns the address that mcp forward listens on.
func (f *fleet) forward(target, port string) (*lab.Process, string) {
	p := f.background("forward", target, "0:"+port)
	p.Await("Forwarding")
	return p, regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(p.Log())
}

func TestForwardReachesAnyPortBehindNAT(t *testing.T) {
	onEachEngine(t, func(t *testing.T, engine string) {
		l := lab.New(t)
		home := l.BehindNAT("home")
		f := newFleet(l, home, lab.NodeOptions{Engine: home.Engine(engine), NoAddress: true})
		deploy := func(version string) {
			image := l.Push("app:"+version, version)
			f.Deploy(service("notes", container("web", image), `env = ["LISTEN=127.0.0.1:8181"]`, `user = "1234"`, "read_only = true",
				container("echo", image), `env = ["LISTEN=:7", "SPEAK=echo"]`)).OK()
		}
		deploy("one")
		client := &http.Client{Transport: &http.Transport{DialContext: l.Outside.Dial, DisableKeepAlives: true}}
		_, web := f.forward("notes/web", "8181")
		fetch := func(want string) error {
			body, err := lab.Body(client.Get("http://" + web))
			if err != nil {
				return err
			}
			return lab.Same("the body", body, want)
		}
		var fetching errgroup.Group
		for range 40 { // more than one helper brings sockets for
			fetching.Go(func() error { return fetch("one") })
		}
		lab.Check(t, fetching.Wait())

		// The end of the input is passed on, and all of the output still arrives.
		_, echo := f.forward("notes/echo", "7")
		conn, err := l.Outside.Dial(t.Context(), "tcp", echo)
		lab.Check(t, err)
		defer conn.Close()
		sent := strings.Repeat(rand.Text(), 200_000)
		go func() {
			_, _ = io.WriteString(conn, sent)
			_ = conn.(*net.TCPConn).CloseWrite()
		}()
		got, err := io.ReadAll(conn)
		lab.Check(t, err)
		lab.Equal(t, "getting all back", string(got) == sent, true)

		deploy("two")
		lab.Check(t, fetch("two"))
		closed, _ := f.forward("notes/web", "82")
		closed.Await("warning: nothing in notes/web listens on port 82")
		lab.Equal(t, "the events", len(f.events(t, "--kind", subjects.EventForwardStarted)), 3)
		lab.Equal(t, "the helpers", f.engine.Containers("mcp-*"), "[]")

		f.Run("forward", "notes", "0:8181").Fails(2, "web", "echo")
		f.Run("forward", "notes/web", "http").Fails(2, "is not a TCP port")
		f.Run("forward", "notes/web", strings.TrimPrefix(web, "127.0.0.1:")+":8181").Fails(1, "choose another local port")
	})
}
