package agent

import (
	"context"
	"net"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// dialDashboard connects to the master's dashboard over the node's own link, so the master needs no port for it.
// The stream lasts until the connection is closed, or the link is.
func (a *agent) dialDashboard(ctx context.Context) (net.Conn, error) {
	id := bus.NewStreamID()
	if _, err := bus.Request(ctx, a.leaf.Conn, subjects.DashboardOpen, a.id.Node, subjects.StreamRequest{Stream: id}); err != nil {
		return nil, err
	}
	stream, err := bus.OpenFromNode(context.WithoutCancel(ctx), a.leaf.Conn, a.id.Node, id)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	go func() {
		defer stream.Close()
		stream.Carry(far)
	}()
	return near, nil
}
