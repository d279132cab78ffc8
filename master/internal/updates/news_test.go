package updates

import (
	"reflect"
	"strings"
	"testing"

	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

func TestEachFindingIsAnnouncedOnce(t *testing.T) {
	found := func(moved string, newer ...string) subjects.ImageStatus {
		return subjects.ImageStatus{Image: "db:16.1", ImageNews: subjects.ImageNews{Moved: moved, Newer: newer}}
	}
	failed := subjects.ImageStatus{Image: "db:16.1", Problem: "no answer"}
	var check state.ImageCheck
	for i, c := range []struct {
		rows []subjects.ImageStatus
		want string
	}{
		{[]subjects.ImageStatus{found("")}, ""},
		{[]subjects.ImageStatus{found("a", "17.0"), found("a", "17.0")}, "image.outdated:a image.outdated:17.0"},
		{[]subjects.ImageStatus{found("a", "17.0")}, ""},
		{[]subjects.ImageStatus{failed, failed}, "image.unchecked:"},
		{[]subjects.ImageStatus{failed}, ""},
		{[]subjects.ImageStatus{found("b", "16.2", "17.0")}, "image.outdated:b image.outdated:16.2"},
		{[]subjects.ImageStatus{failed}, "image.unchecked:"},
	} {
		events, announced := news(check, c.rows)
		check.Rows, check.Announced = c.rows, announced
		var got []string
		for _, e := range events {
			got = append(got, e.Kind+":"+e.Data["digest"]+e.Data["tag"])
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("check %d: got %q, want %q", i+1, got, c.want)
		}
	}
}

func TestADeployOutdatesAFinding(t *testing.T) {
	row := subjects.ImageStatus{Component: "db", Image: "db:16", Running: "old", ImageNews: subjects.ImageNews{Moved: "new", Newer: []string{"17"}}}
	redeployed := row
	redeployed.Running, redeployed.Moved = "new", ""
	running := func(image, id string) *subjects.Workload {
		def := &spec.Service{Components: []spec.Component{{Name: "db", Image: image}}}
		return &subjects.Workload{Definition: def, Images: map[string]subjects.Image{"db": {ID: id}}}
	}
	for name, c := range map[string]struct {
		running *subjects.Workload
		want    []subjects.ImageStatus
	}{
		"unchanged":    {running("db:16", "old"), []subjects.ImageStatus{row}},
		"the same tag": {running("db:16", "new"), []subjects.ImageStatus{redeployed}},
		"another tag":  {running("db:17", "other"), nil},
		"undeployed":   {nil, nil},
	} {
		if got := stillTrue([]subjects.ImageStatus{row}, c.running); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
