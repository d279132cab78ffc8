package stream

import (
	"context"
	"fmt"
	"path"
	"strconv"
	"sync"
	"time"

	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/subjects"
)

// forwardEventGap spaces the events about one user's connections to one port, of which a browser makes hundreds.
const forwardEventGap = 10 * time.Minute

// A Forwarder opens the streams of mcp forward.
type Forwarder struct {
	Opener
	announced sync.Map // by the user and the event's message
}

// Forward opens a stream to a port of an instance.
func (f *Forwarder) Forward(ctx context.Context, req subjects.ForwardRequest) (opened subjects.Opened, err error) {
	node, err := f.oneNode(ctx, &req.StreamRequest)
	if err != nil {
		return opened, err
	}
	if _, err := fleet.Call(ctx, f.Fleet, subjects.ServiceForward, node, req); err != nil {
		return opened, err
	}
	message := fmt.Sprintf("port %d of %s was forwarded", req.Port, path.Join(req.Service, req.Component))
	key := [2]string{req.User, message}
	if _, lately := f.announced.LoadOrStore(key, true); !lately {
		time.AfterFunc(forwardEventGap, func() { f.announced.Delete(key) })
		f.State.Emit(subjects.Event{
			Kind: subjects.EventForwardStarted, Service: req.Service, Node: node, Actor: req.User, Message: message,
			Data: map[string]string{"port": strconv.Itoa(req.Port)},
		})
	}
	return subjects.Opened{Nodes: []string{node}}, nil
}
