package logs

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/metacircular/mcp/agent/internal/runtime"
)

// A keptFile is the log of a removed instance. Its name is COMPONENT.FIRST.LAST.ID.gz, with the times of its first and
// last lines in nanoseconds. Its lines are "TIME REVISION out|err TEXT", with a + after the stream if the line goes on.
type keptFile struct {
	path, component, id string
	first, last         time.Time
	// kept is when it was written.
	kept time.Time
	size int64
}

const keptSuffix = ".gz"

func (f keptFile) name() string {
	return fmt.Sprintf("%s.%d.%d.%s%s", f.component, f.first.UnixNano(), f.last.UnixNano(), f.id, keptSuffix)
}

// describeFile is false for a file that is no kept log.
func describeFile(dir string, entry fs.DirEntry) (keptFile, bool) {
	name, isLog := strings.CutSuffix(entry.Name(), keptSuffix)
	parts := strings.SplitN(name, ".", 4)
	if !isLog || len(parts) != 4 {
		return keptFile{}, false
	}
	first, firstErr := strconv.ParseInt(parts[1], 10, 64)
	last, lastErr := strconv.ParseInt(parts[2], 10, 64)
	info, statErr := entry.Info()
	if firstErr != nil || lastErr != nil || statErr != nil {
		return keptFile{}, false
	}
	return keptFile{
		path: filepath.Join(dir, entry.Name()), component: parts[0], id: parts[3],
		first: time.Unix(0, first), last: time.Unix(0, last), kept: info.ModTime(), size: info.Size(),
	}, true
}

// stage writes lines to a file that has no proper name yet, and counts them. After an error the file has those that came.
func stage(path string, read func(emitter) error) (f keptFile, lines int, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return f, 0, err
	}
	defer file.Close()
	buffered := bufio.NewWriter(file)
	zipped, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // it fails only for a level that does not exist
	var record []byte
	readErr := read(func(line runtime.Line) error {
		if lines == 0 || line.Time.Before(f.first) {
			f.first = line.Time
		}
		if line.Time.After(f.last) {
			f.last = line.Time
		}
		lines++
		record = appendLine(record[:0], line)
		_, err := zipped.Write(record)
		return err
	})
	if err := zipped.Close(); err != nil {
		return f, 0, err
	}
	if err := buffered.Flush(); err != nil {
		return f, 0, err
	}
	if err := file.Sync(); err != nil {
		return f, 0, err
	}
	f.path = path
	if f.size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return f, 0, err
	}
	return f, lines, readErr
}

func appendLine(record []byte, line runtime.Line) []byte {
	stream := "out"
	if line.Stderr {
		stream = "err"
	}
	if line.Partial {
		stream += "+"
	}
	record = line.Time.UTC().AppendFormat(record, time.RFC3339Nano)
	return fmt.Appendf(record, " %d %s %s\n", line.Revision, stream, line.Text)
}

func parseLine(record []byte) (line runtime.Line, err error) {
	fields := bytes.SplitN(bytes.TrimSuffix(record, []byte("\n")), []byte(" "), 4)
	if len(fields) != 4 {
		return line, errors.New("a line lacks a field")
	}
	if line.Time, err = time.Parse(time.RFC3339Nano, string(fields[0])); err != nil {
		return line, err
	}
	if line.Revision, err = strconv.Atoi(string(fields[1])); err != nil {
		return line, err
	}
	line.Stderr, line.Partial = bytes.HasPrefix(fields[2], []byte("err")), bytes.HasSuffix(fields[2], []byte("+"))
	line.Text = fields[3]
	return line, nil
}

// read answers a query as a runtime does. A file that has expired meanwhile has no lines.
func (f keptFile) read(ctx context.Context, q runtime.LogQuery, emit emitter) error {
	tail, sink := runtime.Tail{Length: q.Tail}, emit
	if q.Tail >= 0 {
		sink = tail.Add
	}
	err := f.each(func(line runtime.Line) error {
		if ctx.Err() != nil || line.Time.Before(q.Since) {
			return ctx.Err()
		}
		return sink(line)
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return tail.Emit(emit)
}

// errDamaged is wrapped by the error about a file that cannot be read to its end.
var errDamaged = errors.New("is damaged")

func (f keptFile) each(emit emitter) error {
	file, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return f.damaged(err)
	}
	for records := bufio.NewReader(unzipped); ; {
		record, err := records.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return f.damaged(err)
		}
		line, err := parseLine(record)
		if err != nil {
			return f.damaged(err)
		}
		if err := emit(line); err != nil {
			return err
		}
	}
}

func (f keptFile) damaged(cause error) error {
	return fmt.Errorf("the kept log %s %w: %v", f.path, errDamaged, cause)
}
