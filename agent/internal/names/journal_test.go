package names

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/metacircular/mcp/subjects"
)

func TestZoneComesBackFromItsJournal(t *testing.T) {
	z := &zone{dir: t.TempDir()}
	for i := range 40 {
		c := subjects.NamesPage{From: z.Version, Version: fmt.Sprint(i), Records: []subjects.Record{{Name: fmt.Sprintf("n%d.zone", i%7), Nodes: []string{fmt.Sprint(i)}}}}
		if i%5 == 4 {
			c.Records[0].Nodes = nil
		}
		z.change(c)
		again := &zone{dir: z.dir}
		if err := errors.Join(z.save(c), again.load()); err != nil || again.Version != z.Version || !reflect.DeepEqual(again.Records, z.Records) {
			t.Fatalf("after change %d: got %v, %v, want %v", i, again, err, z)
		}
	}
}
