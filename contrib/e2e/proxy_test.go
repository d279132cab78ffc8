package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

type socket struct {
	*websocket.Conn
	t *testing.T
}

func openSocket(t *testing.T, b *lab.Browser, host string) socket {
	t.Helper()
	transport := b.Transport.Clone()
	transport.DisableKeepAlives = false
	conn, _, err := websocket.Dial(t.Context(), "wss://"+host+"/ws", &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}})
	lab.Check(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	s := socket{conn, t}
	s.echoes()
	return s
}

func (s socket) echoes() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), lab.Patience)
	defer cancel()
	lab.Check(s.t, s.Write(ctx, websocket.MessageText, []byte("ping")))
	_, reply, err := s.Read(ctx)
	lab.Check(s.t, err)
	lab.Equal(s.t, "the echo", string(reply), "ping")
}

// onEachPath gives a test a fleet whose worker the edge dials, and one whose worker has a tunnel.
func onEachPath(t *testing.T, test func(*testing.T, *fleet)) {
	t.Parallel()
	for _, path := range []string{subjects.PathDirect, subjects.PathTunnel} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			l := lab.Local(t)
			test(t, newFleet(l, l.Machine("rift"), lab.NodeOptions{NoAddress: path == subjects.PathTunnel}))
		})
	}
}

func get(t *testing.T, b *lab.Browser, url string, header ...string) (*http.Response, string) {
	t.Helper()
	req, err := http.NewRequest(http.MethodGet, url, nil)
	lab.Check(t, err)
	for pair := range slices.Chunk(header, 2) {
		if req.Header[pair[0]] = pair[1:]; pair[0] == "Host" {
			req.Host = pair[1]
		}
	}
	res, err := b.Do(req)
	lab.Check(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	lab.Check(t, err)
	return res, string(body)
}

func TestWebSocketOutlivesOtherServices(t *testing.T) {
	onEachPath(t, func(t *testing.T, f *fleet) {
		f.Deploy(notes(t, "one") + "access_log = true").OK()
		s := openSocket(t, f.public, "notes.example.com")
		for _, version := range []string{"one", "two"} {
			f.Deploy(service("wiki", process(t, "web", version), publicRoute("wiki.example.com"))).OK()
			s.echoes()
		}
		f.Must("undeploy", "wiki")
		f.Join(f.lab.Machine("another"), lab.NodeOptions{})
		f.Deploy("comment = 'the same instance'\n" + notes(t, "one")).OK()
		s.echoes()
		lab.Check(t, s.Close(websocket.StatusNormalClosure, ""))
		f.edge.Await("path=/ws protocol=HTTP/1.1 status=101")
	})
}

func TestBodiesStreamBothWays(t *testing.T) {
	onEachPath(t, func(t *testing.T, f *fleet) {
		f.Deploy(notes(t, "one")).OK()
		for version, b := range map[int]*lab.Browser{1: f.public, 2: http2Browser(f.Browser(f.edge))} {
			b.Transport.DisableKeepAlives = false
			// Each line must come back before the next is sent.
			input, feed := io.Pipe()
			go fmt.Fprintln(feed, "first")
			res, err := b.Post(notesURL+"/echo", "text/plain", input)
			lab.Check(t, err)
			lab.Equal(t, "the HTTP version", res.ProtoMajor, version)
			replies := bufio.NewScanner(res.Body)
			for _, line := range []string{"first", "second", "third"} {
				replies.Scan()
				lab.Equal(t, "the reply", replies.Text(), line)
				fmt.Fprintln(feed, map[string]string{"first": "second", "second": "third"}[line])
			}
			feed.Close()
			for replies.Scan() {
			}
			lab.Check(t, errors.Join(replies.Err(), res.Body.Close()))
			lab.Equal(t, "the trailer", res.Trailer.Get("Done"), "yes")

			req, _ := http.NewRequest(http.MethodPost, notesURL+"/post", noise(5))
			req.Trailer = http.Header{"Checksum": {"abc"}}
			reply, err := lab.Body(b.Do(req))
			lab.Equal(t, "the request's trailer", []any{reply, err}, "[5abc <nil>]")
		}

		lab.Slow(t)
		size := large()
		memoryWatch{"edge": f.edge.Process, "worker": f.worker.Process}.during(t, func() {
			res, err := f.public.Post(notesURL+"/echo", "", io.LimitReader(zeros{}, size))
			lab.Check(t, err)
			defer res.Body.Close()
			n, err := io.Copy(io.Discard, res.Body)
			lab.Equal(t, "the length", []any{n, err}, []any{size, nil})
		})
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestGRPC(t *testing.T) {
	onEachPath(t, func(t *testing.T, f *fleet) {
		f.Deploy(service("api", "[[components]]\nname = 'api'\nexec = ['grpcapp']\nenv = ['HOST=127.0.0.1']", publicRoute("api.example.com"), `protocol = "h2c"`)).OK()
		conn, err := grpc.NewClient("passthrough:///api.example.com:443", grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: f.Roots()})),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return f.public.Dial(ctx, "tcp", address) }))
		lab.Check(t, err)
		defer conn.Close()
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		health := grpc_health_v1.NewHealthClient(conn)

		for range 50 { // a reply of only trailers must stay one frame, however it is timed
			var trailer metadata.MD
			reply, err := health.Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Trailer(&trailer))
			lab.Equal(t, "a unary call", []any{reply.GetStatus(), err, trailer.Get("served-by")}, "[SERVING <nil> [grpcapp]]")
			_, err = health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "nothing"})
			lab.Equal(t, "a failure: "+fmt.Sprint(err), status.Code(err), codes.NotFound)
		}

		watch, err := health.Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
		lab.Check(t, err)
		first, err := watch.Recv()
		lab.Equal(t, "a stream that stays open", []any{first.GetStatus(), err}, "[SERVING <nil>]")

		chat, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
		lab.Check(t, err)
		for range 3 {
			lab.Check(t, chat.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
			reply, err := chat.Recv()
			lab.Contains(t, fmt.Sprint(reply, err), "grpc.health.v1.Health")
		}
		// The app ends this one while the client's side is still open.
		lab.Check(t, chat.Send(&grpc_reflection_v1.ServerReflectionRequest{}))
		_, err = chat.Recv()
		lab.Equal(t, "the end: "+fmt.Sprint(err), status.Code(err), codes.InvalidArgument)
	})
}

func TestAppsThatSpeakTLSOrH2C(t *testing.T) {
	t.Parallel()
	f := localFleet(t)
	f.Deploy(service("notes", process(t, "secure", "one", "SPEAK=tls"), "health.path = '/health'", publicRoute("secure.example.com"), `protocol = "https"`,
		process(t, "clear", "two"), publicRoute("clear.example.com"), `protocol = "H2C"`)).OK()
	lab.Equal(t, "the first app's request", f.public.Must("https://secure.example.com/proto"), "HTTP/2.0 secure.example.com")
	lab.Equal(t, "the second app's request", f.public.Must("https://clear.example.com/proto"), "HTTP/2.0")
	openSocket(t, f.public, "secure.example.com")
	openSocket(t, f.public, "clear.example.com")
}
