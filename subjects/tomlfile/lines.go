package tomlfile

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/pelletier/go-toml/v2/unstable"
)

// lineIndex maps the path of every key, table and list element to its line.
type lineIndex struct {
	newlines []int
	lines    map[string]int
	elements map[string]int // how many [[tables]] a path has had so far
}

// indexLines walks a document that is known to parse.
func indexLines(data []byte) map[string]int {
	x := lineIndex{lines: map[string]int{}, elements: map[string]int{}}
	for i, b := range data {
		if b == '\n' {
			x.newlines = append(x.newlines, i)
		}
	}
	var p unstable.Parser
	p.Reset(data)
	for table := ""; p.NextExpression(); {
		switch node := p.Expression(); node.Kind {
		case unstable.KeyValue:
			x.value(x.key(table, node), node.Value())
		case unstable.Table, unstable.ArrayTable:
			table = x.key("", node)
		}
	}
	return x.lines
}

// key records each part of a dotted key or table header and returns its path.
func (x *lineIndex) key(path string, node *unstable.Node) string {
	for parts := node.Key(); parts.Next(); {
		path = join(path, string(parts.Node().Data))
		x.record(path, parts.Node())
		if node.Kind == unstable.ArrayTable && parts.IsLast() {
			x.elements[path]++
		}
		if n := x.elements[path]; n > 0 {
			path = fmt.Sprintf("%s[%d]", path, n-1)
			x.record(path, parts.Node())
		}
	}
	return path
}

func (x *lineIndex) value(path string, node *unstable.Node) {
	for i, children := 0, node.Children(); children.Next(); i++ {
		child := children.Node()
		if node.Kind == unstable.InlineTable {
			x.value(x.key(path, child), child.Value())
			continue
		}
		element := fmt.Sprintf("%s[%d]", path, i)
		x.record(element, child)
		x.value(element, child)
	}
}

func (x *lineIndex) record(path string, node *unstable.Node) {
	if node.Raw.Length > 0 && x.lines[path] == 0 {
		before, _ := slices.BinarySearch(x.newlines, int(node.Raw.Offset))
		x.lines[path] = before + 1
	}
}

// Line returns the line of a key in a document that Decode accepts, or 0.
func Line(data []byte, key string) int {
	return indexLines(bytes.TrimPrefix(data, []byte(byteOrderMark)))[key]
}
