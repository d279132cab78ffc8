package engine

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/moby/moby/client"

	"github.com/metacircular/mcp/agent/internal/runtime"
	"github.com/metacircular/mcp/subjects/spec"
)

// Try finds out whether the engine can start a container on a network, which one
// that answers may not. It needs no registry: it starts an empty image, and an
// engine that works gets as far as missing the program. It leaves nothing behind.
func (e *Engine) Try(ctx context.Context) (err error) {
	const service, program = "try", "mcp-try"
	name := localRegistry + "/mcp-try:" + strings.ToLower(rand.Text())
	if err := e.importEmpty(ctx, name); err != nil {
		return err
	}
	cleanup := context.WithoutCancel(ctx)
	defer func() {
		_, imageErr := e.api.ImageRemove(cleanup, name, client.ImageRemoveOptions{})
		err = errors.Join(err, e.Release(cleanup, service), plain(ignoreMissing(imageErr)))
	}()

	id, err := e.Create(ctx, runtime.Spec{Name: e.scoped(service), Marks: runtime.Marks{Service: service, Component: service},
		Definition: spec.Component{Image: name, Cmd: []string{program}}})
	if err != nil {
		return err
	}
	err = e.Start(ctx, id)
	if err != nil && strings.Contains(err.Error(), program) && strings.Contains(err.Error(), "not found") {
		err = nil
	}
	return errors.Join(err, e.Remove(cleanup, id))
}

// importEmpty makes an image that has no files.
func (e *Engine) importEmpty(ctx context.Context, name string) error {
	emptyArchive := bytes.NewReader(make([]byte, 1024))
	source := client.ImageImportSource{Source: emptyArchive, SourceName: "-"}
	imported, err := e.api.ImageImport(ctx, source, name, client.ImageImportOptions{})
	if err != nil {
		return plain(err)
	}
	if err := readMessages(imported, nil); err != nil {
		return fmt.Errorf("import an empty image: %w", err)
	}
	return nil
}
