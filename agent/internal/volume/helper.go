package volume

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http/httputil"
	"os"
	"strings"
	"time"
)

// Where a helper container has this program and its volumes.
const (
	HelperProgram = "/.mcp-helper"
	HelperVolume  = "/.mcp-volume"
)

// Any program that can start a helper can also be one, whatever its main does.
// With no argument it keeps its container alive, and with one it does that op.
func init() {
	if len(os.Args) == 0 || os.Args[0] != HelperProgram {
		return
	}
	for len(os.Args) == 1 {
		time.Sleep(time.Hour)
	}
	var op Op
	out := httputil.NewChunkedWriter(os.Stdout)
	err := json.Unmarshal([]byte(os.Args[1]), &op)
	if err == nil {
		err = Do(op, httputil.NewChunkedReader(os.Stdin), out)
	}
	if err == nil {
		err = out.Close()
	}
	if err != nil {
		fmt.Fprint(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// DoInHelper is Do through exec, which runs a command in a helper container.
// Both directions are chunked, so that a cut is never taken for the end.
func DoInHelper(op Op, in io.Reader, out io.Writer, exec func(args []string, stdin io.Reader, stdout, stderr io.Writer) (int, error)) error {
	stdin, feed := io.Pipe()
	defer stdin.Close()
	go func() { // ends with in, which the caller closes
		chunks := httputil.NewChunkedWriter(feed)
		_, err := io.Copy(chunks, cmp.Or[io.Reader](in, strings.NewReader("")))
		if err == nil {
			err = chunks.Close()
		}
		feed.CloseWithError(err)
	}()

	results, stdout := io.Pipe()
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(cmp.Or(out, io.Discard), httputil.NewChunkedReader(results))
		results.CloseWithError(err)
		copied <- err
	}()

	arg, _ := json.Marshal(op)
	var stderr strings.Builder
	code, err := exec([]string{HelperProgram, string(arg)}, stdin, stdout, &stderr)
	stdout.Close()
	if err == nil && code != 0 {
		err = errors.New(cmp.Or(stderr.String(), fmt.Sprintf("the helper exited with code %d", code)))
	}
	return cmp.Or(err, <-copied)
}
