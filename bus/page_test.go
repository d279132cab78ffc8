package bus

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

func TestPagesFitAMessageAndHoldEverything(t *testing.T) {
	var items, got []string
	for i := range 3000 {
		items = append(items, fmt.Sprintf("%04d", i/3)+strings.Repeat("x", 1000))
	}
	pages := 0
	for req := (subjects.PageRequest{}); pages == 0 || req.After != ""; pages++ {
		page := PageOf(slices.Clone(items), func(s string) string { return s[:4] }, req)
		if data, _ := json.Marshal(page); len(data) > 1<<20 {
			t.Fatalf("page %d has %d bytes", pages, len(data))
		}
		got, req.After = append(got, page.Items...), page.Next
	}
	if pages < 3 || !slices.Equal(got, items) {
		t.Errorf("%d pages held %d of %d items", pages, len(got), len(items))
	}
}
