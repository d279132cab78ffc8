package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/metacircular/mcp/agent/internal/paths"
)

// rewrite tells the app who the client is, and drops what the client claimed about that. The two may share their headers.
func (x *exchange) rewrite(in, out *http.Request) {
	out.URL.RawQuery, out.Trailer = in.URL.RawQuery, in.Trailer // those are filled in as the body ends
	dropHopHeaders(out.Header)
	delete(out.Header, "Forwarded")
	if in.URL.RawPath != "" {
		setPath(out.URL, in.URL.RawPath)
	}
	if strings.Contains(strings.ToLower(out.Header.Get("Upgrade")), "h2c") { // later requests would pass unseen
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	if !x.client.IsValid() {
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
			out.Header[name] = in.Header[name]
		}
		return
	}
	for name := range out.Header {
		// Many frameworks read '_' in a header's name as '-'.
		if name[0] == 'X' {
			if plain := strings.ToLower(strings.ReplaceAll(name, "_", "-")); strings.HasPrefix(plain, "x-forwarded-") ||
				plain == "x-real-ip" {
				delete(out.Header, name)
			}
		}
	}
	client := []string{x.client.String()}
	out.Header["X-Forwarded-For"], out.Header["X-Real-Ip"] = client, client
	out.Header["X-Forwarded-Host"], out.Header["X-Forwarded-Proto"] = []string{in.Host}, []string{"https"}
	if x.route.StripPath {
		setPath(out.URL, strippedPath(in.URL, x.route))
		out.Header.Set("X-Forwarded-Prefix", x.route.Path)
	}
}

func strippedPath(u *url.URL, route *Route) string {
	return cmp.Or(strings.TrimPrefix(paths.Raw(u), route.Path), "/")
}

// setPath has a path sent on as it came. Left to itself, net/url writes a path anew if it has a character such as |,
// and with that turns %2F into a slash.
func setPath(u *url.URL, raw string) {
	if !strings.HasPrefix(raw, "//") {
		u.Opaque = raw
		return
	}
	// net/http would send that as a whole URL. So here those characters are escaped, and the rest stays.
	u.Opaque, u.RawPath = "", notInPath.ReplaceAllStringFunc(raw, url.PathEscape)
	u.Path, _ = url.PathUnescape(raw) // the server has parsed it
}

var notInPath = regexp.MustCompile(`[^\w.~!$&'()*+,;=:@\[\]%/-]`)
