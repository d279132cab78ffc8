package config

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/metacircular/mcp/subjects/spec"
)

// Alerts is the [alerts] table.
type Alerts struct {
	Delay    spec.Duration `toml:"delay"`
	Webhooks []Webhook     `toml:"webhooks"`
}

// A Webhook is an [[alerts.webhooks]] table.
type Webhook struct {
	URL     string            `toml:"url"`
	Format  string            `toml:"format"`
	Headers map[string]string `toml:"headers"`
}

func (f *file) alerts(a Alerts) {
	if time.Duration(a.Delay) < time.Second {
		f.Add("alerts.delay", "must be at least 1s")
	}
	for i := range a.Webhooks {
		w, table := &a.Webhooks[i], fmt.Sprintf("alerts.webhooks[%d].", i)
		w.URL, w.Format = strings.TrimSpace(w.URL), cmp.Or(strings.ToLower(w.Format), "json")
		if u, err := url.Parse(w.URL); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			f.Add(table+"url", "must be an https:// or http:// URL")
		}
		if !slices.Contains([]string{"json", "ntfy", "slack"}, w.Format) {
			f.Add(table+"format", fmt.Sprintf("%q is not one of: json, ntfy, slack", w.Format))
		}
		for name, value := range w.Headers {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				f.Add(table+"headers", fmt.Sprintf("%q is not a valid header, or has a line break in its value", name))
			}
		}
	}
}
