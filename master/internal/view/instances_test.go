package view

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

func TestThePagesOfALargeFleetHaveEveryInstanceOnce(t *testing.T) {
	var all []posting
	for i := range 2*pagePostings + 1 {
		service, node := fmt.Sprint("app", i/3), fmt.Sprint("n", i%3)
		all = append(all, posting{key: postingKey(service, node), service: service, node: node})
	}
	for name, comment := range map[string]string{"cut by count": "", "cut by size": strings.Repeat("x", 500)} {
		rows := func(some []posting) (rows []subjects.Instance) {
			for _, p := range some {
				for _, component := range []string{"db", "web"} {
					rows = append(rows, subjects.Instance{Service: p.service, Node: p.node, Component: component, Comment: comment})
				}
			}
			return rows
		}
		var got []string
		pages := 0
		for req := (subjects.PageRequest{}); pages == 0 || req.After != ""; pages++ {
			page := pageOf(slices.Clone(all), req, rows)
			for _, row := range page.Items {
				got = append(got, row.Service+" "+row.Node+" "+row.Component)
			}
			req.After = page.Next
		}
		if distinct := len(slices.Compact(slices.Clone(got))); pages < 3 || len(got) != 2*len(all) || distinct != len(got) || !slices.IsSorted(got) {
			t.Errorf("%s: %d pages have %d rows, of which %d differ; want %d in order", name, pages, len(got), distinct, 2*len(all))
		}
	}
}
