package runtime

import (
	"bytes"
	"slices"
)

// PartSize is where a line is cut, so that output with no newline takes bounded memory.
const PartSize = 64 << 10

// A LineWriter cuts what is written to it into lines.
type LineWriter struct {
	// Emit must not keep the line. It gets PartSize bytes exactly if the line goes on in the next call.
	Emit    func(line []byte) error
	pending []byte
	cut     bool // the last call of Emit did not end its line
}

func (w *LineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		text, ended := bytes.CutSuffix(line, []byte("\n"))
		w.pending = append(w.pending, text...)
		for len(w.pending) >= PartSize {
			if err := w.Emit(w.pending[:PartSize]); err != nil {
				return 0, err
			}
			w.pending, w.cut = w.pending[PartSize:], true
		}
		if ended {
			if err := w.endLine(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Flush emits a last line that has no ending.
func (w *LineWriter) Flush() error {
	if len(w.pending) == 0 && !w.cut {
		return nil
	}
	return w.endLine()
}

func (w *LineWriter) endLine() error {
	line := w.pending
	w.pending, w.cut = w.pending[:0], false
	return w.Emit(bytes.TrimRight(line, "\r"))
}

// A Tail keeps the last lines that it is given. A line in parts counts once, and is kept or dropped whole.
type Tail struct {
	Length int
	// Dropped counts the lines that came before those.
	Dropped int

	lines []Line
	ended int
}

// Add takes a line, or a part of one. It never fails.
func (t *Tail) Add(line Line) error {
	t.lines = append(t.lines, line)
	if !line.Partial {
		t.ended++
	}
	if t.ended > t.Length {
		t.dropOldest()
	}
	return nil
}

func (t *Tail) dropOldest() {
	end := slices.IndexFunc(t.lines, func(l Line) bool { return !l.Partial })
	stderr := t.lines[end].Stderr
	others := slices.DeleteFunc(slices.Clone(t.lines[:end]), func(l Line) bool { return l.Stderr == stderr })
	t.lines = t.lines[end+1-len(others):]
	copy(t.lines, others)
	t.ended--
	t.Dropped++
}

// Count returns how many whole lines it has.
func (t *Tail) Count() int { return t.ended }

// Emit passes on the lines that were kept.
func (t *Tail) Emit(emit func(Line) error) error {
	for _, line := range t.lines {
		if err := emit(line); err != nil {
			return err
		}
	}
	return nil
}
