package spec_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/metacircular/mcp/subjects/spec"
	"github.com/metacircular/mcp/subjects/tomlfile"
)

const clean = `# Notes.
name = "notes"
tier = "core"
comment = """two
lines"""

[[components]]
name = "web"
image = "registry.example.com/notes:v1"
restart = "on-failure"
memory = "256MiB"

[[components.routes]]
mode = "l7"
hostname = "notes.example.com"
public = true
`

func parse(t rapid.TB, text string) *spec.Service {
	t.Helper()
	s, _, err := spec.Parse("f.toml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return s
}

func TestSpellingsGiveOneDefinition(t *testing.T) {
	for name, changes := range map[string][]string{
		"CRLF":            {"\n", "\r\n"},
		"byte-order mark": {"# Notes.", "\ufeff# Notes."},
		"single quotes":   {`"`, "'"},
		"upper case":      {"notes.example.com", "Notes.Example.COM.", "l7", "L7", "core", "Core", "on-failure", "ON-FAILURE"},
		"indented":        {"\n[", "\n\t[", " = ", "="},
		"defaults":        {`mode = "l7"`, "port = 443"},
		"units":           {"256MiB", "256m"},
	} {
		if !parse(t, strings.NewReplacer(changes...).Replace(clean)).Equal(parse(t, clean)) {
			t.Errorf("%s gives another definition", name)
		}
	}
}

func TestOlderKeysLoadWithANotice(t *testing.T) {
	s, notices, err := spec.Parse("f.toml", []byte(clean+"[build]\nuses_mcdsl = true\n[snapshot]\nmethod = 'cli'\nexclude = ['tmp/']\n"))
	if err != nil || len(notices) != 2 || s.Snapshot.Method != "full" || !slices.Equal(s.Snapshot.Excludes, []string{"tmp/"}) {
		t.Fatalf("got %+v, %v, %v", s, notices, err)
	}
}

func TestLimits(t *testing.T) {
	components := func(n int) (text string) {
		for i := range n {
			text += fmt.Sprintf("[[components]]\nname = 'c%d'\nimage = 'x'\n", i)
		}
		return "name = 'many'\n" + text
	}
	parse(t, components(64))
	parse(t, clean+"#"+strings.Repeat("x", tomlfile.MaxSize-len(clean)-1))
	for want, text := range map[string]string{
		"limit of 64":                components(65),
		"limit of 256 KiB":           clean + "#" + strings.Repeat("x", tomlfile.MaxSize),
		"stopped after 100 problems": clean + "[[components]]\nenv = [" + strings.Repeat("1,", 100_000) + "]",
		"f.toml":                     "env = " + strings.Repeat("[", 200_000),
		`unexpected character "“"`:   "name = “notes”",
		"not UTF-8":                  "\xff\xfen\x00",
	} {
		if _, _, err := spec.Parse("f.toml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
}

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

var (
	anyText = rapid.Map(rapid.String(), func(s string) string { return strings.ReplaceAll(s, "\x00", "\r\n'''\"\\") })
	anyEnv  = rapid.SliceOfN(rapid.Map(anyText, func(s string) string { return "V=" + s }), 0, 3)
)

func maybe[T any](t *rapid.T, values ...T) T {
	return rapid.SampledFrom(append(make([]T, 1), values...)).Draw(t, "")
}

func anyService(t *rapid.T) *spec.Service {
	duration := func() spec.Duration { return spec.Duration(maybe(t, rapid.Int64Min(1).Draw(t, ""))) }
	s := &spec.Service{Name: rapid.StringMatching(`s[a-z0-9]{0,20}`).Draw(t, ""), Tier: maybe(t, "core", "worker"), Node: maybe(t, "rift"),
		Active: maybe(t, new(true), new(false)), Replicas: maybe(t, new(1)), Comment: rapid.StringMatching(`[\pL"'#\\ \n]{0,40}`).Draw(t, ""),
		Path: anyText.Draw(t, ""), Env: anyEnv.Draw(t, ""), Secrets: maybe(t, []string{"KEY=key"}),
		Snapshot: spec.Snapshot{Method: maybe(t, "stop", "exec: a 'B'"), Timeout: duration(), Retain: maybe(t, 3)},
		Update:   spec.Update{OnFailure: maybe(t, "keep")}}
	for i := range rapid.IntRange(1, 4).Draw(t, "") {
		c := spec.Component{Name: fmt.Sprint("c", i), Cmd: rapid.SliceOfN(anyText, 0, 3).Draw(t, ""), Env: anyEnv.Draw(t, ""), StopTimeout: duration(),
			Volumes: maybe(t, []string{"data:/data", "/srv/a b:/b"}), Health: spec.Health{TCP: maybe(t, 5432), Interval: duration()}}
		if c.Exec = maybe(t, []string{"app", anyText.Draw(t, "")}); c.Exec == nil {
			c.Image, c.ReadOnly, c.Ports = "example.com/app:v1", maybe(t, true), maybe(t, []string{fmt.Sprintf("[::1]:%d:53/udp", 100+i)})
			s.Build.Images = maybe(t, map[string]string{"example.com/app": "Dockerfile" + anyText.Draw(t, "")})
			c.Memory, c.CPUs = spec.Size(maybe(t, rapid.Int64Range(6<<20, 1<<50).Draw(t, ""))), maybe(t, rapid.Float64Range(0.01, 4096).Draw(t, ""))
		}
		for j := range rapid.IntRange(0, 2).Draw(t, "") {
			c.Routes = append(c.Routes, spec.Route{Name: fmt.Sprint("r", j), Port: 1000 + 10*i + j, Mode: maybe(t, "l4", "tcp"),
				Hostname: fmt.Sprintf("h%d%d.example.com", i, j), Public: maybe(t, true), ContainerPort: maybe(t, 80)})
		}
		s.Components = append(s.Components, c)
	}
	if err := s.Check(); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := anyService(t)
		text := string(s.TOML())
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			if again := parse(t, saved); !again.Equal(s) || string(again.TOML()) != text {
				t.Fatalf("%s\ncame back as\n%s", text, again.TOML())
			}
		}
	})
}

func TestSettingActiveChangesOneLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, active := anyService(t), rapid.Bool().Draw(t, "")
		newline := rapid.SampledFrom([]string{"\n", " # active = true\r\n"}).Draw(t, "")
		before := maybe(t, "\ufeff") + strings.ReplaceAll(string(s.TOML()), "\n", newline)
		after := string(tomlfile.Set([]byte(before), "active", active, "name"))
		if s.Active = &active; !parse(t, after).Equal(s) {
			t.Fatalf("got:\n%s", after)
		}
		others := func(text string) []string {
			return slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool { return strings.HasPrefix(line, "active") })
		}
		if !slices.Equal(others(before), others(after)) {
			t.Fatalf("%q became %q", before, after)
		}
	})
}
