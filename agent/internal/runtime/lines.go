package runtime

import "bytes"

// maxLine is where a line is cut, so that output with no newline takes bounded memory.
const maxLine = 64 << 10

// A LineWriter cuts what is written to it into lines.
type LineWriter struct {
	// Emit must not keep the line.
	Emit    func(line []byte) error
	pending []byte
}

func (w *LineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		if w.pending = append(w.pending, line...); line[len(line)-1] == '\n' || len(w.pending) >= maxLine {
			if err := w.Flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Flush emits a last line that has no ending.
func (w *LineWriter) Flush() error {
	line := w.pending
	if w.pending = w.pending[:0]; len(line) == 0 {
		return nil
	}
	return w.Emit(bytes.TrimRight(line, "\r\n"))
}
