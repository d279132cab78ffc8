package registry

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestNewer(t *testing.T) {
	for _, c := range []struct{ current, tags, want string }{
		{"16.1", "16.1 16.2 16.10 17.0 17.2 17 latest 18.0-alpine 18beta1 9.6", "16.10 17.2"},
		{"16.1-alpine", "16.6 16.6-alpine 16.7-alpine3.19", "16.6-alpine"},
		{"16", "15 16 17 16.4 20240101", "17"},
		{"9", "10 11", "11"},
		{"0.9.1", "0.10.0 1.0.0 1.1.0-rc1 2024.1.1", "0.10.0 1.0.0"},
		{"v1.2.3", "v1.2.3 1.2.4 v1.2.2", ""},
		{"2024.01.5", "2024.1.5 2024.02.0 2025.01.0", "2024.02.0 2025.01.0"},
		{"1.2.3-ls99", "1.2.3-ls100 1.2.3-ls98", "1.2.3-ls100"},
		{"1.99999999999999999999", "1.100000000000000000000", "1.100000000000000000000"},
		{"latest", "1 2 stable", ""},
		{"sha-12ab345", "sha-13ab345", ""},
	} {
		if got := strings.Join(Newer(c.current, strings.Fields(c.tags)), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.current, got, c.want)
		}
	}
}

func TestARegistryThatLimitsIsLeftAlone(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v2/" {
			asked.Add(1)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	var client Client
	for _, image := range []string{"/one:1", "/two:1"} {
		s, err := client.Open(server.Listener.Addr().String()+image, "")
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		if _, err := s.Digest(t.Context()); err == nil || !strings.Contains(err.Error(), "limits requests") {
			t.Errorf("%s: got %v", image, err)
		}
	}
	if asked.Load() != 1 {
		t.Errorf("it was asked %d times", asked.Load())
	}
}

type answering struct{}

func (answering) RoundTrip(*http.Request) (*http.Response, error) { return new(http.Response), nil }

func TestALoginStaysOffPlainHTTP(t *testing.T) {
	for _, c := range []struct {
		url            string
		hasLogin, goes bool
	}{
		{"http://192.168.1.5:5000/v2/", true, false},
		{"http://192.168.1.5:5000/v2/", false, true},
		{"https://192.168.1.5:5000/v2/", true, true},
		{"http://127.0.0.1:5000/v2/", true, true},
	} {
		_, err := loginGuard{answering{}, c.hasLogin}.RoundTrip(httptest.NewRequest(http.MethodGet, c.url, nil))
		if (err == nil) != c.goes {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
