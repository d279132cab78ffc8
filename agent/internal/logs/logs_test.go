package logs

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/agent/internal/secrets"
	"github.com/metacircular/mcp/subjects"
)

func at(second int) time.Time { return time.Date(2030, 1, 1, 0, 0, second, 0, time.UTC) }

func newService(t *testing.T) *Service {
	return &Service{
		Name: "notes", Dir: t.TempDir(), Limits: Limits{MaxSize: 1 << 20, MaxAge: time.Hour},
		Secrets: secrets.Store{Dir: t.TempDir()}, Log: slog.New(slog.DiscardHandler),
	}
}

func line(second, revision int, text string) runtime.Line {
	return runtime.Line{Time: at(second), Revision: revision, Text: []byte(text)}
}

func keep(t *testing.T, s *Service, component, id string, lines ...runtime.Line) {
	t.Helper()
	err := s.write(runtime.Instance{ID: id, Marks: runtime.Marks{Component: component}}, func(emit emitter) error {
		for _, line := range lines {
			if err := emit(line); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func texts(t *testing.T, s *Service, req subjects.LogsRequest) (all []string) {
	t.Helper()
	begun := ""
	err := s.Send(context.Background(), req, func(_ string, data []byte) error {
		var line subjects.LogLine
		err := json.Unmarshal(data, &line)
		begun += string(line.Text)
		if !line.Partial {
			all, begun = append(all, begun), ""
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestKeptLogsAreSelectedAndMerged(t *testing.T) {
	s := newService(t)
	part := line(7, 3, "long ne")
	part.Partial = true
	keep(t, s, "web", "a", line(1, 1, "one"), line(4, 1, "bye"))
	keep(t, s, "web", "b", line(3, 2, "two"), line(5, 2, ""), line(5, 2, "key hunter2"))
	keep(t, s, "web", "c", line(6, 3, "three \xff"), part, line(7, 3, "edle"))
	keep(t, s, "db", "d", line(2, 1, "db one"), line(8, 3, "db three"))
	if err := os.WriteFile(filepath.Join(s.Secrets.Dir, "key"), []byte("hunter2"), 0o600); err != nil {
		t.Fatal(err)
	}
	of := func(component string) (r subjects.StreamRequest) {
		r.Component = component
		return r
	}
	for name, c := range map[string]struct {
		req  subjects.LogsRequest
		want string
	}{
		"all":                     {subjects.LogsRequest{Tail: -1}, "one|db one|two|bye||key [secret]|three \xff|long needle|db three"},
		"a component":             {subjects.LogsRequest{Tail: -1, StreamRequest: of("db")}, "db one|db three"},
		"a time":                  {subjects.LogsRequest{Tail: -1, Since: at(2), Until: at(4)}, "db one|two|bye"},
		"a revision":              {subjects.LogsRequest{Tail: -1, Revision: 1}, "one|db one|bye"},
		"a pattern":               {subjects.LogsRequest{Tail: -1, Grep: "(?i)^DB|two"}, "db one|two|db three"},
		"a pattern across parts":  {subjects.LogsRequest{Tail: -1, Grep: "needle"}, "long needle"},
		"a secret is not found":   {subjects.LogsRequest{Tail: -1, Grep: "hunt"}, ""},
		"a tail across files":     {subjects.LogsRequest{Tail: 3, StreamRequest: of("web"), Grep: "e$"}, "one|bye|long needle"},
		"a tail of the selection": {subjects.LogsRequest{Tail: 1, StreamRequest: of("db"), Revision: 1}, "db one"},
		"no tail":                 {subjects.LogsRequest{}, ""},
	} {
		if got := strings.Join(texts(t, s, c.req), "|"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALogThatIsTooLargeKeepsItsEnd(t *testing.T) {
	s := newService(t)
	s.MaxSize = 8 << 10
	var lines []runtime.Line
	for i := range 5000 {
		lines = append(lines, line(1, 1, fmt.Sprint(i, " ", rand.Text())))
	}
	keep(t, s, "web", "a", lines...)
	files, _ := s.files()
	got := texts(t, s, subjects.LogsRequest{Tail: -1})
	if size := files[0].size; size > s.MaxSize || size < s.MaxSize/2 || !strings.HasPrefix(got[len(got)-1], "4999 ") {
		t.Errorf("it has %d bytes, and ends in %q", size, got[len(got)-1])
	}
}

func TestADamagedLogDoesNotHideTheOthers(t *testing.T) {
	s := newService(t)
	keep(t, s, "web", "a", line(1, 1, "one"))
	keep(t, s, "web", "b", line(2, 2, "two"))
	files, _ := s.files()
	if err := os.Truncate(files[0].path, 12); err != nil {
		t.Fatal(err)
	}
	if got := texts(t, s, subjects.LogsRequest{Tail: -1}); len(got) != 2 || !strings.Contains(got[0], "is damaged") || got[1] != "two" {
		t.Errorf("got %q", got)
	}
}

func TestSurplus(t *testing.T) {
	file := func(component, id string, size int64, second int) keptFile {
		return keptFile{path: fmt.Sprint(id, second), component: component, id: id, size: size, kept: at(second)}
	}
	var runs []keptFile
	for i := range maxFiles + 1 {
		runs = append(runs, file("job", fmt.Sprint("run", i, "-"), 0, 50))
	}
	for name, c := range map[string]struct {
		files []keptFile
		want  []string
	}{
		"within the limits":  {[]keptFile{file("web", "a", 60, 50), file("web", "b", 40, 51)}, nil},
		"too large":          {[]keptFile{file("web", "a", 1, 50), file("web", "b", 60, 51), file("web", "c", 60, 52)}, []string{"b51", "a50"}},
		"beside a quiet one": {[]keptFile{file("db", "a", 1, 50), file("web", "b", 99, 51), file("web", "c", 99, 52)}, []string{"b51"}},
		"too old":            {[]keptFile{file("web", "a", 1, 39), file("web", "b", 1, 41)}, []string{"a39"}},
		"kept twice":         {[]keptFile{file("web", "a", 90, 50), file("web", "a", 95, 51)}, []string{"a50"}},
		"too many":           {runs, []string{"run0-50"}},
	} {
		var got []string
		for _, f := range (Limits{MaxSize: 100, MaxAge: time.Minute}).surplus(c.files, at(100)) {
			got = append(got, f.path)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestRevisionOfALine(t *testing.T) {
	const half = 500 * time.Millisecond
	history := periods{ // revision 2 fails, and 3 is a rollback's
		{at(10), 1, []string{"db", "web1"}},
		{at(20).Add(half), 2, []string{"db", "web2"}},
		{at(30), 1, []string{"db", "web1"}},
		{at(40), 3, []string{"db", "web2"}},
	}
	for name, c := range map[string]struct {
		hash             string
		started, printed time.Time
		want             int
	}{
		"an instance that stays":              {"db", at(10), at(25), 2},
		"after the failure":                   {"db", at(10), at(35), 1},
		"one that is being replaced":          {"web1", at(10), at(45), 1},
		"the same content again":              {"web2", at(40), at(45), 3},
		"just before a deploy":                {"db", at(10), at(20).Add(half / 2), 1},
		"in whole seconds":                    {"db", at(10), at(20), 2},
		"from before the node noted any":      {"db", at(1), at(2), 1},
		"a job, by its start":                 {"", at(25), at(45), 2},
		"a job from before the node noted it": {"", at(1), at(2), 0},
	} {
		inst := runtime.Instance{Marks: runtime.Marks{Hash: c.hash}, Started: c.started}
		if got := history.revisionOf(inst, c.printed); got != c.want {
			t.Errorf("%s: got revision %d, want %d", name, got, c.want)
		}
	}
}
