package outbox

import (
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestAFullOutboxCountsWhatItDrops(t *testing.T) {
	const emitted = capacity + 3*dropAtOnce
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	o := Load(dir, "rift", log)
	for i := range emitted {
		o.Emit(subjects.Event{Kind: subjects.EventInstanceExited, Message: strconv.Itoa(i)})
	}
	lab.Check(t, os.WriteFile(filepath.Join(dir, "99999999999999999999.json"), nil, 0o600))

	queue := Load(dir, "rift", log).queue
	files, err := os.ReadDir(dir)
	lab.Check(t, err)
	lab.Equal(t, "the files", len(files), len(queue))
	lab.Equal(t, "being within the capacity", len(queue) <= capacity, true)
	dropped := emitted - len(queue) + 1
	lab.Equal(t, "the first", []any{queue[0].Event.Kind, queue[0].Event.Data["count"]}, []any{subjects.EventEventsDropped, dropped})
	for i, l := range queue[1:] {
		lab.Equal(t, "the next", l.Event.Message, dropped+i)
	}
}
