package spec

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/metacircular/mcp/subjects/tomlfile"
)

var hints = map[string]string{
	"components.routes.edge": "write public = true, and every edge node serves the route",
	"components.auth":        "auth belongs to a route: put it under [[components.routes]]",
	"components.allow":       "allow belongs to a route: put it under [[components.routes]]",
	"components.command":     `write cmd = ["..."]`,
	"components.healthcheck": "write a [components.health] table",
	"components.port":        "give the port in a [[components.routes]] table, as container_port, or in ports",
	"components.replicas":    "replicas belongs at the top of the file, before the first table",
	"components.node":        "node belongs at the top of the file, before the first table",
	"components.active":      "active belongs at the top of the file, before the first table",
	"routes":                 "routes belong to a component: write [[components.routes]]",
	"health":                 "health belongs to a component: write [components.health]",
	"components.vars":        "write a [vars] table, before the first [[components]]",
	"components.depends_on":  "components start in the order of the file",
	"files":                  "files belong to a component: put them under [[components]]",
	"schedule":               "schedule belongs to a component, or to [snapshot]",
	"image":                  "image belongs to a component: put it under [[components]]",
}

// Parse reads a definition; file is its name in messages. The notices are about
// older keys that were accepted. The error is a tomlfile.Problems.
func Parse(file string, data []byte) (s *Service, notices []tomlfile.Problem, err error) {
	return ParseWith(file, data, nil)
}

// ParseWith is Parse with other values for some of the file's [vars].
func ParseWith(file string, data []byte, set map[string]string) (s *Service, notices []tomlfile.Problem, err error) {
	s = new(Service)
	f, err := tomlfile.DecodeEdited(file, data, s, hints, func(document map[string]any) { replaceVars(document, set) })
	if err != nil {
		return nil, nil, err
	}
	checkVars(checker{report: f.Add}, s.Vars, set)
	s.upgrade(func(key, message string) { notices = append(notices, f.At(key, message)) })
	s.normalize()
	s.validate(f.Add)
	if err := f.Err(); err != nil {
		return nil, nil, err
	}
	return s.Clone(), notices, nil
}

// Check puts a definition that did not come from a file into canonical form and
// validates it. The error is a tomlfile.Problems.
func (s *Service) Check() error {
	var problems tomlfile.Problems
	s.upgrade(func(string, string) {})
	s.normalize()
	s.validate(func(key, message string) { problems = append(problems, tomlfile.Problem{Key: key, Message: message}) })
	if len(problems) > 0 {
		return problems
	}
	return nil
}

// TOML writes a valid definition so that Parse gives it back.
func (s *Service) TOML() []byte { return must(toml.Marshal(s)) }

// Clone returns a deep copy of a valid definition, in which empty lists are nil.
func (s *Service) Clone() *Service {
	clone := new(Service)
	return must(clone, json.Unmarshal(must(json.Marshal(s)), clone))
}

// Equal reports whether two valid definitions say the same.
func (s *Service) Equal(t *Service) bool {
	return bytes.Equal(must(json.Marshal(s)), must(json.Marshal(t)))
}

// Digest is the same for two valid definitions exactly if they would be the same revision.
func (s *Service) Digest() string {
	revision := *s
	revision.Active = nil
	return fmt.Sprintf("%.12x", sha256.Sum256(must(json.Marshal(revision))))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("encode a definition that was not validated: %v", err))
	}
	return v
}

// upgrade rewrites the keys of the gRPC-based mcp.
func (s *Service) upgrade(notice func(key, message string)) {
	if s.Build.UsesMCDSL != nil {
		s.Build.UsesMCDSL = nil
		notice("build.uses_mcdsl", "no longer applies and is ignored")
	}
	if method := word(s.Snapshot.Method); method == "grpc" || method == "cli" {
		s.Snapshot.Method = "full"
		notice("snapshot.method", fmt.Sprintf(`%q is an older method and is treated as "full"`, method))
	}
	s.Snapshot.Excludes = slices.Concat(s.Snapshot.Excludes, s.Snapshot.Exclude)
	s.Snapshot.Exclude = nil
}

func (s *Service) normalize() {
	s.Vars = nil
	s.copyLikes()
	s.Tier = word(s.Tier)
	s.Update.OnFailure, s.Update.Auto = word(s.Update.OnFailure), normalSchedule(s.Update.Auto)
	if len(s.Build.Images) == 0 {
		s.Build.Images = nil
	}
	if len(s.Snapshot.Volumes) == 0 {
		s.Snapshot.Volumes = nil
	}
	s.Snapshot.Repository, s.Snapshot.Schedule = word(s.Snapshot.Repository), normalSchedule(s.Snapshot.Schedule)
	if !strings.HasPrefix(s.Snapshot.Method, execPrefix) {
		s.Snapshot.Method = word(s.Snapshot.Method)
	}
	for i := range s.Components {
		c := &s.Components[i]
		c.Image = strings.TrimSpace(c.Image)
		c.Restart, c.Schedule, c.Timezone = word(c.Restart), normalSchedule(c.Schedule), strings.TrimSpace(c.Timezone)
		c.PID, c.IPC, c.StopSignal = word(c.PID), word(c.IPC), normalSignal(c.StopSignal)
		c.Ulimits = joinLimits(c.Ulimits)
		if network := word(c.Network); network == NetworkHost || network == NetworkNone {
			c.Network = network
		}
		if len(c.Build.Args) == 0 {
			c.Build.Args = nil
		}
		if len(c.Health.Cmd) == 0 {
			c.Health.Cmd = nil
		}
		for j := range c.Routes {
			c.Routes[j].normalize()
		}
	}
}

func (r *Route) normalize() {
	r.Mode = cmp.Or(word(r.Mode), ModeL7)
	if !TakesPort(r.Mode) {
		r.Port = cmp.Or(r.Port, HTTPSPort)
	}
	r.Hostname, r.Protocol = NormalHostname(r.Hostname), word(r.Protocol)
	r.Path = normalPath(r.Path)
	r.Rules.normalize()
	for i, name := range r.From {
		r.From[i] = word(name)
	}
	for i, name := range r.RedirectFrom {
		r.RedirectFrom[i] = NormalHostname(name)
	}
}

func word(s string) string { return strings.ToLower(strings.TrimSpace(s)) }
