package docs

import (
	"cmp"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/metacircular/mcp/cmd/internal/cli"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects/spec"
)

var update = flag.Bool("update", false, "rewrite the generated parts of the manual")

const marker = "<!-- The rest is generated from the code: go test ./cmd/internal/docs -update -->\n"

func page(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(lab.Root(t), name))
	lab.Check(t, err)
	return string(text)
}

func generated(t *testing.T, name, want string) {
	written, got, _ := strings.Cut(page(t, name), marker)
	if *update {
		lab.Check(t, os.WriteFile(filepath.Join(lab.Root(t), name), []byte(written+marker+want), 0o644))
	} else if got != want {
		t.Errorf("%s is out of date; run: go test ./cmd/internal/docs -update", name)
	}
}

func TestCLIPage(t *testing.T) {
	var text strings.Builder
	var describe func(*cobra.Command)
	describe = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			if describe(cmd); !cmd.Runnable() {
				continue
			}
			if !strings.Contains(cmd.Example, cmd.CommandPath()) {
				t.Errorf("%s has no example", cmd.CommandPath())
			}
			if strings.Contains(cmd.Use, "SERVICE") && cmd.ValidArgsFunction == nil {
				t.Errorf("%s does not complete names", cmd.CommandPath())
			}
			fmt.Fprintf(&text, "\n### %s\n\n%s\n\n```\n%s %s\n%s\n%s\n```\n", cmd.CommandPath(), cmp.Or(cmd.Long, cmd.Short+"."),
				parent.CommandPath(), cmd.Use, cmd.LocalFlags().FlagUsages(), strings.ReplaceAll(cmd.Example, "  mcp", "$ mcp"))
		}
	}
	describe(cli.Root())
	generated(t, "docs/reference/cli.md", text.String())
}

// keysOf lists the keys that a type takes, but for older ones.
func keysOf(t reflect.Type, table string) (keys []string) {
	for _, field := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		inner := field.Type
		if inner.Kind() == reflect.Slice || inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case key == "" || key == "-" || field.Tag.Get("older") != "":
		case inner.Kind() == reflect.Struct:
			keys = append(keys, keysOf(inner, table+key+".")...)
		default:
			keys = append(keys, table+key)
		}
	}
	slices.Sort(keys)
	return keys
}

// keysIn lists the keys in the first column of a section's tables.
func keysIn(text, heading string) (keys []string) {
	_, text, _ = strings.Cut(text, "\n## "+heading+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*) \\|").FindAllStringSubmatch(text, -1) {
		keys = append(keys, strings.Split(strings.ReplaceAll(row[1], "`", ""), ", ")...)
	}
	slices.Sort(keys)
	return keys
}

func TestEveryKeyIsDocumented(t *testing.T) {
	services, configuration := page(t, "docs/reference/services.md"), page(t, "docs/reference/configuration.md")
	lab.Equal(t, "a definition's keys", keysIn(services, "Keys"), keysOf(reflect.TypeFor[spec.Service](), ""))
	lab.Equal(t, "the master's keys", keysIn(configuration, "mcp-master.toml"), keysOf(reflect.TypeFor[config.Master](), ""))
	lab.Equal(t, "the agent's keys", keysIn(configuration, "mcp-agent.toml"), keysOf(reflect.TypeFor[config.Agent](), ""))
	lab.Equal(t, "the profile's keys", keysIn(configuration, "mcp.toml"), keysOf(reflect.TypeFor[config.Profile](), ""))
}

func pages(t *testing.T) (names []string) {
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md"} {
		found, err := fs.Glob(os.DirFS(lab.Root(t)), pattern)
		lab.Check(t, err)
		names = append(names, found...)
	}
	return names
}

func TestExamplesAreValid(t *testing.T) {
	found := 0
	for _, name := range pages(t) {
		for _, block := range regexp.MustCompile("(?s)```toml\n((?:# \\S+\n)?name.*?)```").FindAllStringSubmatch(page(t, name), -1) {
			_, _, err := spec.Parse(name, []byte(block[1]))
			lab.Check(t, err)
			found++
		}
	}
	lab.Equal(t, "finding examples", found > 1, true)
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, name := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):]*)\)`).FindAllStringSubmatch(page(t, name), -1) {
			path, anchor, _ := strings.Cut(link[1], "#")
			target := filepath.Join(filepath.Dir(name), cmp.Or(path, filepath.Base(name)))
			_, err := os.Stat(filepath.Join(lab.Root(t), target))
			if err != nil || anchor != "" && !slices.Contains(anchorsOf(page(t, target)), anchor) {
				t.Errorf("%s links to %s, which is not there", name, link[1])
			}
		}
	}
}

func anchorsOf(text string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(text, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}
