package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/master"
	"github.com/metacircular/mcp/subjects/spec"
)

const defaultDashboardSession = 30 * 24 * time.Hour

// Dashboard is the [dashboard] table.
type Dashboard struct {
	Hostname string        `toml:"hostname"`
	Session  spec.Duration `toml:"session"`
	OIDC     string        `toml:"oidc"`
	Roles    []Role        `toml:"roles"`
}

func (f *file) dashboard(c Dashboard, providers []master.Provider) master.Dashboard {
	d := master.Dashboard{
		Hostname: spec.NormalHostname(c.Hostname),
		Session:  cmp.Or(time.Duration(c.Session), defaultDashboardSession),
		OIDC:     strings.ToLower(strings.TrimSpace(c.OIDC)),
		Rules:    f.roles("dashboard", c.Roles),
	}
	if d.Hostname != "" {
		f.check("dashboard.hostname", spec.CheckHostname(d.Hostname))
	}
	switch {
	case d.OIDC == "" && len(d.Rules) > 0:
		f.Add("dashboard.oidc", "is required for [[dashboard.roles]]: the name of one of [[auth.providers]]")
	case d.OIDC == "":
	case !slices.ContainsFunc(providers, func(p master.Provider) bool { return p.Name == d.OIDC }):
		f.Add("dashboard.oidc", fmt.Sprintf("%q is not the name of one of [[auth.providers]]", d.OIDC))
	case len(d.Rules) == 0:
		f.Add("dashboard.oidc", "needs at least one of [[dashboard.roles]], or nobody could sign in there")
	}
	return d
}
