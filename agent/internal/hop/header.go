package hop

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"time"
)

const headerTimeout = 10 * time.Second

// A Header opens a hop. It and its answer are each a frame: two bytes of length,
// then JSON. A node refuses a kind that it does not know, so more can be added.
type Header struct {
	Kind string `json:"kind"`
	// Route is the key of a public route.
	Route string `json:"route,omitempty"`
	// Guards are those that the edge has for it.
	Guards string `json:"guards,omitempty"`
	// Client and Server are the two ends of the public connection. Only an edge's word counts for them.
	Client netip.AddrPort `json:"client,omitzero"`
	Server netip.AddrPort `json:"server,omitzero"`
	// Name and Port are those of an internal route, and From is the service that calls it. The first release sends only Port.
	Name string `json:"name,omitempty"`
	Port int    `json:"port,omitempty"`
	From string `json:"from,omitempty"`
	// To is the node that an edge is to pass the connection on to.
	To string `json:"to,omitempty"`
	// NoWait asks the node to refuse and not wait for an instance, since another is ready.
	NoWait bool `json:"hurry,omitempty"`
	// Link names a tunnel, for as long as its link lasts.
	Link string `json:"link,omitempty"`

	// Node is the one that has sent it, by its certificate.
	Node string `json:"-"`
}

// The kinds of hop.
const (
	KindHTTP   = "http"   // HTTP/1.1 follows, each request naming its route
	KindStream = "stream" // the bytes of one l4 or tcp connection follow
	KindCheck  = "check"  // nothing follows; the answer says whether the route is served
	KindRelay  = "relay"  // from any node: a connection to one of this node's ports follows
	KindLink   = "link"   // messages follow, both ways
	KindSpare  = "spare"  // from a node: the edge sends a Header of its own once it needs the connection

	KindDatagrams      = "datagrams"       // the sessions of a public udp route follow; see package datagram
	KindRelayDatagrams = "relay-datagrams" // from any node: the same for an internal one
	KindPass           = "pass"            // from a node to an edge, and from that to the node To: their own TLS follows
)

// isCall reports whether any node may open such a hop, and not only an edge.
func (h Header) isCall() bool { return h.Kind == KindRelay || h.Kind == KindRelayDatagrams }

type answer struct {
	Error string `json:"error,omitempty"`
	Final bool   `json:"final,omitempty"`
}

// A Final is a refusal that waiting will not change. It stays one on its way to the other node.
type Final struct{ Cause error }

func (f Final) Error() string { return f.Cause.Error() }
func (f Final) Unwrap() error { return f.Cause }

// IsFinal reports whether an error wraps a Final.
func IsFinal(err error) bool { return errors.As(err, new(Final)) }

// ErrRefused is wrapped by the error of a hop that the node answered with a refusal.
var ErrRefused = errors.New("refused")

// Answer accepts a hop, or refuses it for a cause.
func Answer(conn net.Conn, refusal error) error {
	var a answer
	if refusal != nil {
		a = answer{refusal.Error(), IsFinal(refusal)}
	}
	return writeFrame(conn, a)
}

// ask sends a header and waits for its answer. It closes conn on failure.
func ask(ctx context.Context, conn net.Conn, h Header) error {
	stop := context.AfterFunc(ctx, func() { hangUp(conn) })
	err := writeFrame(conn, h)
	if err == nil {
		err = readAnswer(conn)
	}
	if !stop() {
		return context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
	}
	return err
}

func readAnswer(conn net.Conn) error {
	var a answer
	if err := readFrame(conn, &a); err != nil {
		return err
	}
	if a.Error == "" {
		return nil
	}
	refusal := fmt.Errorf("%w: %s", ErrRefused, a.Error)
	if a.Final {
		return Final{refusal}
	}
	return refusal
}

func readHeader(conn net.Conn) (h Header, err error) {
	if err := conn.SetReadDeadline(time.Now().Add(headerTimeout)); err != nil {
		return h, err
	}
	if err := readFrame(conn, &h); err != nil {
		return h, err
	}
	return h, conn.SetReadDeadline(time.Time{})
}

func writeFrame(w io.Writer, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if len(data) > math.MaxUint16 {
		return errors.New("the frame is too long")
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...))
	return err
}

// readFrame reads no byte past the frame.
func readFrame(r io.Reader, v any) error {
	var length uint16
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return err
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}
