package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// The limits of a definition, beside tomlfile.MaxSize.
const (
	maxComponents = 64
	maxRoutes     = 64 // for each component
	maxPorts      = 256
	maxPublished  = 1024 // ports of a component, with those in its ranges
	maxReplicas   = 1000
	maxComment    = 512
	maxHostname   = 240 // leaves room for a suffix in a file name
	// maxEncoded lets a service's record, which holds two revisions, fit a message.
	maxEncoded = 448 << 10
)

const execPrefix = "exec:"

// A checker reports problems with the keys of one table.
type checker struct {
	prefix string
	report func(key, message string)
}

func (v checker) in(table string, i int) checker {
	return checker{v.prefix + index(table, i) + ".", v.report}
}

func index(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

func (v checker) failIf(bad bool, key, format string, args ...any) {
	if bad {
		v.report(v.prefix+key, fmt.Sprintf(format, args...))
	}
}

func (v checker) check(key string, err error) { v.failIf(err != nil, key, "%v", err) }

func (v checker) name(key, name string) {
	if name == "" {
		v.failIf(true, key, "is required")
		return
	}
	v.check(key, CheckName(name))
}

func (v checker) oneOf(key, value string, words ...string) {
	v.failIf(value != "" && !slices.Contains(words, value), key, "%.40q is not one of: %s", value, strings.Join(words, ", "))
}

func (v checker) each(key string, values []string, valid *regexp.Regexp, want string) {
	for i, value := range values {
		v.failIf(!valid.MatchString(value), index(key, i), "%.70q is not %s", value, want)
	}
}

var (
	variable = regexp.MustCompile(`^[^=\s\x00]+=[^\x00]*$`)
	secret   = regexp.MustCompile(`^([A-Za-z_]\w*|/[^=:\x00]+|\{\{[\w.-]+\}\})=[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
)

func (v checker) environment(env, secrets []string) {
	v.each("env", env, variable, "NAME=value")
	v.each("secrets", secrets, secret, "VARIABLE=secret-name, /path/to/file=secret-name or {{placeholder}}=secret-name")
}

func (s *Service) validate(report func(key, message string)) {
	v := checker{report: report}
	v.name("name", s.Name)
	v.failIf(s.Name == "node", "name", `"node" is reserved: nodes are named <node>.node.<zone>`)
	v.oneOf("tier", s.Tier, TierWorker, TierCore)
	if s.Node != "" {
		v.name("node", s.Node)
	}
	v.failIf(len(s.Comment) > maxComment, "comment", "is longer than the limit of %d bytes", maxComment)
	v.failIf(strings.ContainsFunc(s.Comment, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }),
		"comment", "has a control character")
	v.environment(s.Env, s.Secrets)
	v.oneOf("update.on_failure", s.Update.OnFailure, OnFailureRollback, OnFailureKeep)
	if s.Update.Auto != "" {
		_, err := parseSchedule(s.Update.Auto)
		v.check("update.auto", err)
		v.failIf(!slices.ContainsFunc(s.Components, Component.FollowsTag), "update.auto", "no component has an image whose tag can move")
	}
	for name, file := range s.Build.Images {
		v.failIf(file == "", "build.images."+name, "must name a Dockerfile")
		only := Service{Build: Build{Images: map[string]string{name: "Dockerfile"}}}
		v.failIf(!slices.ContainsFunc(s.Components, func(c Component) bool { _, ok := only.Dockerfile(c); return ok }),
			"build.images."+name, "is the repository name of no component's image")
	}

	v.failIf(len(s.Components) == 0, "components", "a service needs at least one [[components]] table")
	if len(s.Components) > maxComponents {
		v.failIf(true, "components", "%d components are more than the limit of %d", len(s.Components), maxComponents)
		return
	}
	s.validateReplicas(v)
	s.validateSnapshot(v)
	var taken claims
	for i, c := range s.Components {
		v := v.in("components", i)
		if c.Like != "" { // it lacks keys, which would only be more problems
			s.validateLike(v, c)
			continue
		}
		c.validate(v, &taken)
		s.validateJoins(v, i)
		s.validateAliases(v, i)
		v.failIf(c.Name != "" && s.Component(c.Name) != &s.Components[i], "name", "there is already a component %q", c.Name)
		v.failIf(slices.ContainsFunc(c.DeviceList(), Device.isOfOneMachine) && s.Node == "", "devices",
			`devices belong to one machine: pin the service with node = "NAME"`)
	}
	encoded, _ := json.Marshal(s) // only a cpus that is not a number fails, and it is reported
	v.failIf(len(encoded) > maxEncoded, "components", "the definition is larger than the limit of %d KiB as JSON", maxEncoded>>10)
}

func (s *Service) validateReplicas(v checker) {
	n := s.ReplicaCount()
	v.failIf(n < 1 || n > maxReplicas, "replicas", "must be from 1 to %d; to run none, set active = false", maxReplicas)
	v.failIf(n > 1 && s.Node != "", "replicas",
		"each replica runs on a different node, so the service cannot be pinned to %q", s.Node)
	v.failIf(n > 1 && slices.ContainsFunc(s.Components, Component.WritesData), "replicas",
		"a service with a writable volume has one replica, so that its data has one copy")
}

func (s *Service) validateSnapshot(v checker) {
	snap := s.Snapshot
	isExec := func(text string) bool { return Command(text) != nil }
	v.failIf(strings.HasPrefix(snap.Method, execPrefix) && !isExec(snap.Method), "snapshot.method",
		`no shell reads the command; for one, write "exec: sh -c '...'"`)
	v.failIf(snap.Interval != 0 && !s.HasData(), "snapshot.interval", "the service has no writable volume")
	if !isExec(snap.Method) {
		v.oneOf("snapshot.method", snap.Method, "full", "stop", "none", "exec: COMMAND")
	}
	v.failIf(snap.Restore != "" && !isExec(snap.Restore), "snapshot.restore", `must be "exec: COMMAND"`)
	v.failIf(snap.Component != "" && s.Component(snap.Component) == nil, "snapshot.component", "there is no component %q",
		snap.Component)
	v.failIf(cmp.Or(s.Component(snap.Component), new(Component)).IsJob(), "snapshot.component", "%s is a job, and does not keep running", snap.Component)
	v.failIf(snap.Retain < 0, "snapshot.retain", "cannot be negative")
	s.validateSnapshotPlan(v)
	mounted := map[string]bool{}
	for _, c := range s.Components {
		for _, m := range c.Mounts() {
			if m.IsData() {
				mounted[m.Source], mounted[m.Target] = true, true
			}
		}
	}
	for i, volume := range snap.Volumes {
		v.failIf(!mounted[path.Clean(volume)], index("snapshot.volumes", i), "no component mounts %q for writing", volume)
	}
	for i, exclude := range snap.Excludes {
		v.failIf(!filepath.IsLocal(exclude), index("snapshot.excludes", i), "%q must be relative to the volume's root, and inside it",
			exclude)
	}
}

func (s *Service) validateSnapshotPlan(v checker) {
	snap, keep := s.Snapshot, s.Snapshot.Keep
	if snap.Repository != "" {
		v.name("snapshot.repository", snap.Repository)
		v.failIf(snap.Method == MethodNone, "snapshot.repository", `with method = "none" nothing would go there`)
		v.failIf(!s.HasData(), "snapshot.repository", "the service has no writable volume")
	}
	if snap.Schedule != "" {
		_, err := parseSchedule(snap.Schedule)
		v.check("snapshot.schedule", err)
		v.failIf(snap.Interval != 0, "snapshot.schedule", "give either this or interval")
		v.failIf(!s.HasData(), "snapshot.schedule", "the service has no writable volume")
	}
	v.failIf(min(keep.Last, keep.Hourly, keep.Daily, keep.Weekly, keep.Monthly, keep.Yearly) < 0, "snapshot.keep", "no count can be negative")
	v.failIf(keep != Keep{} && snap.Retain != 0, "snapshot.keep", "give either this or retain, which is keep = { last = %d }", snap.Retain)
}
