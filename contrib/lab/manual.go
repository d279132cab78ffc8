package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A CodeBlock is one in a page of the manual.
type CodeBlock struct{ Language, Text string }

// CodeBlocks returns those of a page in docs.
func CodeBlocks(t testing.TB, page string) (blocks []CodeBlock) {
	text, err := os.ReadFile(filepath.Join(Root(t), "docs", page))
	Check(t, err)
	for _, match := range regexp.MustCompile("(?s)```(\\w*)\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, CodeBlock{match[1], match[2]})
	}
	return blocks
}

// FileName returns the name that a block gives itself in a comment on its first line.
func (b CodeBlock) FileName() (string, bool) {
	first, _, _ := strings.Cut(b.Text, "\n")
	return strings.CutPrefix(first, "# ")
}

// A Command is what the manual has a reader type, and what it says that this prints.
type Command struct{ Line, Output string }

// Commands splits the text of a console block.
func Commands(text string) (commands []Command) {
	for _, part := range strings.Split("\n"+text, "\n$ ")[1:] {
		line, output, _ := strings.Cut(part, "\n")
		commands = append(commands, Command{line, output})
	}
	return commands
}

// Printed fails unless a text has the lines of the command's output, in order. A word with a digit stands for any word,
// since times, sizes and IDs differ, unless it is a number of up to three digits. Three dots stand for anything.
func (c Command) Printed(text string) error {
	pattern := `(?m)`
	for line := range strings.Lines(c.Output) {
		var words []string
		for word := range strings.FieldsSeq(line) {
			switch {
			case word == "...":
				words = append(words, `.*`)
			case strings.ContainsAny(word, "0123456789") && !smallNumber.MatchString(word):
				words = append(words, `\S+`)
			default:
				words = append(words, regexp.QuoteMeta(word))
			}
		}
		pattern += `^ *` + strings.Join(words, ` +`) + `[ \r]*$(?s:.*)`
	}
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("%s printed:\n%s\nbut the manual has:\n%s", c.Line, text, c.Output)
	}
	return nil
}

var smallNumber = regexp.MustCompile(`^\d{1,3}\)?$`)
