package restic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/go-units"
)

// A lineWriter passes on each whole line that is written to it.
type lineWriter struct {
	take func(line []byte)
	rest []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.rest = append(w.rest, p...)
	for {
		line, rest, isWhole := bytes.Cut(w.rest, []byte("\n"))
		if !isWhole {
			return len(p), nil
		}
		w.take(line)
		w.rest = rest
	}
}

// A message is a line of restic's JSON, of any type.
type message struct {
	Type string `json:"message_type"`

	TotalBytes    int64 `json:"total_bytes"`
	BytesDone     int64 `json:"bytes_done"`
	BytesRestored int64 `json:"bytes_restored"`
	FilesDone     int64 `json:"files_done"`

	Item    string `json:"item"`
	Message string `json:"message"`
	Error   struct {
		Message string `json:"message"`
	} `json:"error"`

	SnapshotID   string `json:"snapshot_id"`
	FilesNew     int    `json:"files_new"`
	FilesChanged int    `json:"files_changed"`
	TotalFiles   int    `json:"total_files_processed"`
	DataAdded    int64  `json:"data_added"`
}

// parseMessage returns one with no type for a line of plain text, which restic mixes in.
func parseMessage(line []byte) (m message) {
	_ = json.Unmarshal(bytes.TrimPrefix(line, []byte("\r\x1b[2K")), &m)
	return m
}

func (m message) progress() string {
	if m.TotalBytes == 0 { // which would read as an empty snapshot
		return "counting the files"
	}
	return units.BytesSize(float64(max(m.BytesDone, m.BytesRestored))) + " of " + units.BytesSize(float64(m.TotalBytes))
}

// complaints keeps the first and the last of what restic writes to its standard error. The cause is mostly in one of them.
type complaints struct {
	repository Repository
	onFile     func(text string)
	lines      []string
}

func (c *complaints) take(line []byte) {
	const first, most = 2, 6
	text, m := string(line), parseMessage(line)
	switch m.Type {
	case "error":
		text = strings.TrimPrefix(m.Item+": ", ": ") + cmp.Or(m.Error.Message, "it could not be read")
	case "exit_error":
		text = m.Message
	}
	text = strings.Join(strings.Fields(strings.ReplaceAll(text, "\x1b[2K", "")), " ")
	text = fmt.Sprintf("%.400s", hideSecrets(c.repository.Access, strings.TrimPrefix(text, "Fatal: ")))
	if text == "" || strings.HasPrefix(text, "signal interrupt received") || slices.Contains(c.lines, text) {
		return
	}
	if m.Type == "error" && c.onFile != nil {
		c.onFile(text)
	}
	if strings.Contains(text, "retrying") {
		c.repository.report(text)
	}
	if len(c.lines) == most {
		c.lines = slices.Delete(c.lines, first, first+1)
	}
	c.lines = append(c.lines, text)
}

func (c *complaints) text() string { return strings.Join(c.lines, "; ") }
