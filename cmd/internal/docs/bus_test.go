package docs

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// A contract is package subjects, as the manual shows it.
type contract struct {
	calls         map[string][]string // rows, by scope
	events, kinds []string
	structs       map[string]*ast.StructType
	words         map[string]string // the string constants
}

func TestBusPage(t *testing.T) {
	c := contract{calls: map[string][]string{}, structs: map[string]*ast.StructType{}, words: map[string]string{}}
	paths, err := filepath.Glob(filepath.Join(lab.Root(t), "subjects", "*.go"))
	lab.Check(t, err)
	var values []*ast.ValueSpec
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		lab.Check(t, err)
		for node := range ast.Preorder(file) {
			if value, ok := node.(*ast.ValueSpec); ok && len(value.Values) == 1 {
				values = append(values, value)
				c.words[value.Names[0].Name] = strings.Trim(types.ExprString(value.Values[0]), `"`)
			} else if spec, ok := node.(*ast.TypeSpec); ok {
				if fields, ok := spec.Type.(*ast.StructType); ok {
					c.structs[spec.Name.Name] = fields
				}
			}
		}
	}
	for _, value := range values {
		c.add(value)
	}
	generated(t, "docs/reference/bus.md", c.text())
	generated(t, "docs/reference/events.md", "\n| Kind | Means | In `data` |\n|---|---|---|\n"+strings.Join(c.events, ""))
	lab.Equal(t, "EventKinds", subjects.EventKinds(), c.kinds)
}

func (c *contract) add(v *ast.ValueSpec) {
	name := v.Names[0].Name
	if strings.HasPrefix(name, "Event") && v.Comment != nil {
		means, _, _ := strings.Cut(oneLine(v.Comment), "data.")
		keys := regexp.MustCompile(`data\.\w+`).FindAllString(oneLine(v.Comment), -1)
		c.events = append(c.events, fmt.Sprintf("| `%s` | %s | %s |\n", c.words[name], strings.TrimSuffix(means, "; "), strings.ReplaceAll(strings.Join(keys, ", "), "data.", "")))
		c.kinds = append(c.kinds, c.words[name])
	}
	literal, ok := v.Values[0].(*ast.CompositeLit)
	if !ok {
		return
	}
	call, ok := literal.Type.(*ast.IndexListExpr)
	if !ok {
		return
	}
	fields := map[string]string{}
	for _, element := range literal.Elts {
		pair := element.(*ast.KeyValueExpr)
		text := strings.Trim(types.ExprString(pair.Value), `"`)
		fields[types.ExprString(pair.Key)] = cmp.Or(c.words[text], text)
	}
	about := strings.TrimPrefix(oneLine(v.Doc), name+" ")
	if fields["ReadOnly"] != "" {
		about += " Open to viewers."
	}
	c.calls[fields["Scope"]] = append(c.calls[fields["Scope"]], fmt.Sprintf("| `%s` | %s | %s | %s |\n",
		fields["Verb"], typeName(call.Indices[0]), typeName(call.Indices[1]), strings.ToUpper(about[:1])+about[1:]))
}

func (c *contract) text() string {
	var text strings.Builder
	for _, scope := range [][2]string{{"mcp.api", "user"}, {"mcp.node", "node"}, {"mcp.rpc", "node"}, {"mcp.join", "node"}, {"_LOGIN.token", "user"}} {
		fmt.Fprintf(&text, "\n## `%s.<%s>.<verb>`\n\n| Verb | Request | Reply | |\n|---|---|---|---|\n%s", scope[0], scope[1], strings.Join(slices.Sorted(slices.Values(c.calls[scope[0]])), ""))
	}
	text.WriteString("\n## `mcp.event.<source>.<kind>`\n\nSee [Events](events.md).\n")
	text.WriteString("\n## Payloads\n\nA field with `?` may be absent. `...T` stands for the fields of `T`. Times are RFC 3339, and `bytes` are base64.\n\n```\n")
	for _, name := range slices.Sorted(maps.Keys(c.structs)) {
		if name == "Call" {
			continue
		}
		text.WriteString(name + "\n")
		for _, field := range c.structs[name].Fields.List {
			line := "..." + typeName(field.Type)
			if field.Tag != nil {
				key, optional, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
				line = key + strings.Repeat("?", min(len(optional), 1)) + ": " + typeName(field.Type)
			}
			text.WriteString(strings.TrimRight(fmt.Sprintf("  %-34s %s", line, oneLine(field.Doc)), " ") + "\n")
		}
	}
	return text.String() + "```\n"
}

func oneLine(comment *ast.CommentGroup) string {
	return strings.Join(strings.Fields(comment.Text()), " ")
}

var jsonNames = strings.NewReplacer("*", "", "[]byte", "bytes", "time.Time", "time", "netip.Prefix", "string", "spec.Service", "definition", "spec.Rules", "{strip_path, allow, headers, rate_limit, max_body, compress, auth}", "spec.Location", "{component, volume, path}",
	"uint16", "int", "uint32", "int", "uint64", "int", "float64", "number", "Code", "string", "Severity", "string")

func typeName(e ast.Expr) string { return jsonNames.Replace(types.ExprString(e)) }
