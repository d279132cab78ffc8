package doctor

import (
	"fmt"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/metacircular/mcp/subjects"
)

// longestUnverified allows for a few of the daily checks and backups to have been missed.
const longestUnverified = 3 * 24 * time.Hour

func checkBackups(f *facts, r *report) string {
	const add = "mcp repository add NAME URL --password-file FILE"
	for _, repository := range f.repositories {
		switch last := repository.MasterBackup; {
		case repository.Problem != "":
			r.add(failed, "see mcp repository check "+repository.Name, "the repository %s: %s", repository.Name, repository.Problem)
		case last != nil && time.Since(*last) > longestUnverified:
			r.add(warning, "read the master's log", "the master's backup in %s is from %s", repository.Name, ago(*last))
		}
	}
	for _, s := range f.services {
		if !s.Data || s.Wanted == subjects.WantedUndeployed {
			continue
		}
		switch c := s.Offsite; {
		case c == nil && len(f.repositories) == 0:
			r.addForService(s.Name, warning, add+", and name it under [snapshot]", "the data of %s has no off-site copy", s.Name)
		case c == nil:
			r.addForService(s.Name, warning, fmt.Sprintf("set repository = %q under [snapshot]", f.repositories[0].Name), "the data of %s has no off-site copy", s.Name)
		case c.Time == nil:
			r.addForService(s.Name, warning, "mcp snapshot "+s.Name, "the data of %s has no copy in %s yet", s.Name, c.Repository)
		case c.Verified == nil:
			r.addForService(s.Name, warning, "mcp repository check "+c.Repository, "%s: off-site copy from %s, not yet verified", s.Name, ago(*c.Time))
		case time.Since(*c.Verified) > longestUnverified:
			r.addForService(s.Name, warning, "mcp repository check "+c.Repository, "%s: off-site copy from %s, verified %s", s.Name, ago(*c.Time), ago(*c.Verified))
		default:
			r.addForService(s.Name, subjects.StepOK, "", "%s: off-site copy from %s, verified %s", s.Name, ago(*c.Time), ago(*c.Verified))
		}
	}
	return fmt.Sprintf("no running service has data to copy; repositories: %d", len(f.repositories))
}

func ago(t time.Time) string { return strings.ToLower(units.HumanDuration(time.Since(t))) + " ago" }
