// Package registry asks registries about tags. It never fetches a manifest, which Docker Hub would count as a pull.
package registry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const (
	headTimeout, listTimeout = 20 * time.Second, time.Minute
	// restAfterLimit is how long a registry is left alone once it has said that there were too many requests.
	restAfterLimit = 10 * time.Minute
)

// A Client asks any registry. Its zero value is ready.
type Client struct {
	mu      sync.Mutex
	resting map[string]time.Time // until when, by registry
}

// A Session asks about one tag.
type Session struct {
	client    *Client
	tag       name.Tag
	puller    *remote.Puller
	transport *http.Transport
}

// Open takes an image's full name and tag, and a login that is "USER:PASSWORD" or empty.
func (c *Client) Open(image, login string) (*Session, error) {
	tag, err := name.NewTag(image)
	if err != nil {
		return nil, err
	}
	s := &Session{client: c, tag: tag, transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: rootsFor(tag.RegistryStr())},
	}}
	auth := authn.Anonymous
	if user, password, ok := strings.Cut(login, ":"); ok {
		auth = &authn.Basic{Username: user, Password: password}
	}
	s.puller, err = remote.NewPuller(remote.WithAuth(auth), remote.WithUserAgent("mcp"), remote.WithRetryStatusCodes(http.StatusBadGateway),
		remote.WithTransport(loginGuard{s.transport, login != ""}))
	return s, err
}

// Close hangs up.
func (s *Session) Close() { s.transport.CloseIdleConnections() }

// Tag returns the one that the session is about.
func (s *Session) Tag() string { return s.tag.TagStr() }

// Digest returns what the tag means now.
func (s *Session) Digest(ctx context.Context) (digest string, err error) {
	err = s.ask(ctx, headTimeout, func(ctx context.Context) error {
		found, err := s.puller.Head(ctx, s.tag)
		if err == nil {
			digest = found.Digest.String()
		}
		return err
	})
	return digest, err
}

// Tags lists all that the repository has.
func (s *Session) Tags(ctx context.Context) (tags []string, err error) {
	err = s.ask(ctx, listTimeout, func(ctx context.Context) (err error) {
		tags, err = s.puller.List(ctx, s.tag.Repository)
		return err
	})
	return tags, err
}

func (s *Session) ask(ctx context.Context, limit time.Duration, question func(context.Context) error) error {
	host := s.tag.RegistryStr()
	if left := time.Until(s.client.restsUntil(host)); left > 0 {
		return fmt.Errorf("%s limits requests, and is left alone for another %v", host, left.Round(time.Second))
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := question(ctx)
	if err == nil {
		return nil
	}
	refusal, answered := errors.AsType[*transport.Error](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%s did not answer within %v", host, limit)
	case !answered:
	case refusal.StatusCode == http.StatusTooManyRequests:
		s.client.rest(host)
		return fmt.Errorf("%s limits requests, and is left alone for %v", host, restAfterLimit)
	case refusal.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s does not have it", host)
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s does not have it, or wants another login; see mcp registry login", host)
	}
	return fmt.Errorf("ask %s: %.500w", host, err)
}

func (c *Client) restsUntil(host string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.resting[host]
}

func (c *Client) rest(host string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resting == nil {
		c.resting = map[string]time.Time{}
	}
	c.resting[host] = time.Now().Add(restAfterLimit)
}

// rootsFor returns the machine's roots, with those that podman and Docker have been given for a registry.
func rootsFor(host string) *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, dir := range []string{"/etc/containers", "/etc/docker", os.ExpandEnv("$HOME/.config/containers")} {
		files, _ := filepath.Glob(filepath.Join(dir, "certs.d", host, "*.crt"))
		for _, file := range files {
			text, _ := os.ReadFile(file) // without it, the handshake says what is missing
			roots.AppendCertsFromPEM(text)
		}
	}
	return roots
}

// A loginGuard keeps a login off plain HTTP, to which the library falls back for a private address.
type loginGuard struct {
	next     http.RoundTripper
	hasLogin bool
}

func (g loginGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	host := r.URL.Hostname()
	if g.hasLogin && r.URL.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, errors.New("a login is not sent over plain HTTP")
	}
	return g.next.RoundTrip(r)
}
