package bus

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/metacircular/mcp/subjects"
)

// Writer returns a writer whose bytes travel in frames of one kind.
func (s *Stream) Writer(kind string) io.Writer { return frameWriter{s, kind} }

type frameWriter struct {
	stream *Stream
	kind   string
}

func (w frameWriter) Write(p []byte) (n int, err error) {
	for part := range slices.Chunk(p, maxFrame) {
		if err := w.stream.Send(w.kind, part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// SendAll sends what r holds as data, and says when that was all.
func (s *Stream) SendAll(r io.Reader) error {
	if _, err := io.Copy(s.Writer(subjects.FrameData), r); err != nil {
		return err
	}
	return s.Send(subjects.FrameEOF, nil)
}

// Reader returns a reader of the data frames. It gives io.EOF only if the other
// side says that it has sent them all. Other frames go to other, if it is set.
func (s *Stream) Reader(other func(Frame)) io.Reader { return &frameReader{stream: s, other: other} }

type frameReader struct {
	stream *Stream
	other  func(Frame)
	rest   []byte
	err    error
}

func (r *frameReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		switch frame, err := r.stream.Next(); {
		case errors.Is(err, io.EOF):
			r.err = ErrStreamClosed
		case err != nil:
			r.err = err
		case frame.Kind == subjects.FrameEOF:
			r.err = io.EOF
		case frame.Kind == subjects.FrameData:
			r.rest = frame.Data
		case r.other != nil:
			r.other(frame)
		}
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Wait reads to the stream's end, and returns the error that it ended with.
func (s *Stream) Wait() error {
	for {
		if _, err := s.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Carry joins a connection to the stream, and closes it once either has ended.
func (s *Stream) Carry(conn io.ReadWriteCloser) {
	var sending sync.WaitGroup
	sending.Go(func() {
		defer conn.Close()
		_ = s.SendAll(conn) // if the other side is not told, it learns from the stream's end
	})
	_, _ = io.Copy(conn, s.Reader(nil)) // however it ends, so does the connection
	conn.Close()
	s.cancel(ErrStreamClosed)
	sending.Wait()
}
