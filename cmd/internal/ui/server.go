// Package ui serves the dashboard, for mcp ui on loopback and for the master at a hostname. The page holds no
// credentials of the bus: it trades a one-time token for a key, and sends that in a header. With no cookie, a request
// that another site causes carries nothing, and a name that another site points at the server is turned away by its Host.
package ui

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects"
)

//go:embed page
var page embed.FS

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// sessionPoll spaces the looks at whether the session of an open stream has ended.
const sessionPoll = time.Second

type server struct {
	// hostnames are those that it answers as, on any port.
	hostnames []string
	sessions  master.Sessions
	// signIn is nil unless there is a provider to sign in at.
	signIn http.Handler
	// onMaster is false for mcp ui.
	onMaster bool
	// use runs do with a user's connection to the master.
	use   func(ctx context.Context, user string, do func(*client.Client) error) error
	tails tails
}

// A handler sends the values that answer a request.
type handler func(r *http.Request, c *client.Client, send func(any)) error

func (s *server) handler() http.Handler { return s.guard(s.routes()) }

func (s *server) routes() *http.ServeMux {
	files, _ := fs.Sub(page, "page")
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("POST /api/session", s.redeem)
	mux.HandleFunc("DELETE /api/session", s.signOut)
	mux.HandleFunc("GET /api/about", s.about)
	if s.signIn != nil {
		mux.Handle("GET /.mcp/", s.signIn)
	}
	for pattern, handle := range map[string]handler{
		"GET /api/watch":                       watch,
		"GET /api/events":                      searchEvents,
		"GET /api/routes":                      listRoutes,
		"POST /api/images/check":               checkImages,
		"GET /api/services/{name}":             describeService,
		"GET /api/services/{name}/logs":        s.tails.read,
		"GET /api/services/{name}/logs/search": searchLog,
		"POST /api/services/{name}/start":      act(subjects.Start),
		"POST /api/services/{name}/stop":       act(subjects.Stop),
		"POST /api/services/{name}/restart":    act(subjects.Restart),
		"POST /api/services/{name}/rollback":   rollBack,
	} {
		mux.HandleFunc(pattern, s.lines(handle))
	}
	return mux
}

// about tells a page that is not signed in how it can be.
func (s *server) about(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]bool{"on_master": s.onMaster, "oidc": s.signIn != nil}) // a page that has gone needs none
}

func (s *server) redeem(w http.ResponseWriter, r *http.Request) {
	key, err := s.sessions.Redeem(secretOf(r))
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	fmt.Fprint(w, key)
}

func (s *server) signOut(w http.ResponseWriter, r *http.Request) {
	if err := s.sessions.SignOut(secretOf(r)); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func secretOf(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// lines answers with a line of JSON for each value that a handler sends, and one for its error.
func (s *server) lines(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		user, ok := s.sessions.User(secretOf(r))
		if !ok {
			http.Error(w, "This browser is not signed in.", http.StatusUnauthorized)
			return
		}
		ctx, stop := s.whileSignedIn(r.Context(), secretOf(r))
		defer stop()
		w.Header().Set("Content-Type", "application/x-ndjson")
		var mu sync.Mutex
		send := func(v any) {
			mu.Lock()
			defer mu.Unlock()
			_ = json.NewEncoder(w).Encode(v) // a page that has gone ends the context
			_ = http.NewResponseController(w).Flush()
		}
		err := s.use(ctx, user, func(c *client.Client) error { return handle(r.WithContext(ctx), c, send) })
		if err != nil {
			send(map[string]any{"error": subjects.Error{Code: subjects.CodeOf(err), Message: err.Error()}})
		}
	}
}

// whileSignedIn returns a context that ends with a session.
func (s *server) whileSignedIn(ctx context.Context, key string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		defer cancel()
		for signedIn := true; signedIn && bus.Sleep(ctx, sessionPoll); {
			_, signedIn = s.sessions.User(key)
		}
	})
	return ctx, func() {
		cancel()
		watching.Wait()
	}
}

func (s *server) guard(next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(s.hostnames, strings.ToLower((&url.URL{Host: r.Host}).Hostname())) {
			http.Error(w, "The dashboard answers only as "+strings.Join(s.hostnames, " or ")+".", http.StatusForbidden)
			return
		}
		for name, value := range map[string]string{
			"Content-Security-Policy":      policy,
			"X-Content-Type-Options":       "nosniff",
			"Referrer-Policy":              "no-referrer",
			"Cache-Control":                "no-store",
			"Cross-Origin-Resource-Policy": "same-origin",
			"Cross-Origin-Opener-Policy":   "same-origin",
		} {
			w.Header().Set(name, value)
		}
		next.ServeHTTP(w, r)
	})
}
