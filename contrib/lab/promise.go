package lab

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var add = flag.Bool("add", false, "add what is new to the lists of promises in testdata")

// Promised fails a test if a line of a file is no longer true. With -add it adds the lines that are new; it never removes one.
// It returns those that the file lacks.
func Promised(t testing.TB, path string, lines []string) (unlisted []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	Check(t, err)
	promised := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" })
	for _, line := range promised {
		if !slices.Contains(lines, line) {
			t.Errorf("%s promises this, and it no longer holds: %s", path, line)
		}
	}
	if *add {
		Check(t, os.WriteFile(path, []byte(strings.Join(slices.Compact(slices.Sorted(slices.Values(append(promised, lines...)))), "\n")+"\n"), 0o644))
		return nil
	}
	return slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(promised, line) })
}
