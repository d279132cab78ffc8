package ui

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects"
)

// OnMaster returns the pages that a master serves at a hostname.
func OnMaster(hostname string) func(*nats.Conn, master.Sessions, http.Handler) http.Handler {
	return func(conn *nats.Conn, sessions master.Sessions, signIn http.Handler) http.Handler {
		s := &server{hostnames: []string{hostname}, sessions: sessions, signIn: signIn, onMaster: true}
		s.use = func(_ context.Context, user string, do func(*client.Client) error) error {
			return do(&client.Client{Conn: conn, User: user})
		}
		return s.handler()
	}
}

// Serve serves the pages as a line's user until ctx ends. It first calls ready with the link.
func Serve(ctx context.Context, ln net.Listener, line *client.Line, ready func(url string)) error {
	session := &onlySession{token: rand.Text(), key: rand.Text()}
	s := &server{hostnames: []string{"127.0.0.1", "localhost"}, sessions: session}
	s.use = func(ctx context.Context, _ string, do func(*client.Client) error) error { return line.Use(ctx, do) }
	web := &http.Server{
		Handler:           s.handler(),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
	defer context.AfterFunc(ctx, func() { web.Close() })()
	ready("http://" + ln.Addr().String() + "/#token=" + session.token)
	if err := web.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// An onlySession is that of mcp ui, whose line has the user.
type onlySession struct {
	token, key      string
	redeemed, ended atomic.Bool
}

func (s *onlySession) Redeem(token string) (string, error) {
	if !isSame(token, s.token) || s.redeemed.Swap(true) {
		return "", subjects.Errorf(subjects.CodeDenied, "This link has been used. Run mcp ui again for a new one.")
	}
	return s.key, nil
}

func (s *onlySession) User(key string) (string, bool) {
	return "", isSame(key, s.key) && !s.ended.Load()
}

func (s *onlySession) SignOut(key string) error {
	if isSame(key, s.key) {
		s.ended.Store(true)
	}
	return nil
}

func isSame(secret, other string) bool {
	return subtle.ConstantTimeCompare([]byte(secret), []byte(other)) == 1
}
