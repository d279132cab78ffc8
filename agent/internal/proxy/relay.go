package proxy

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// relay sends a request on and copies its reply back. It does what an httputil.ReverseProxy does for all but an upgrade,
// without that one's copy of every header and timer for every reply, which are a tenth of the proxy's work.
func (p *Proxy) relay(in *http.Request, x *exchange) {
	interim := interimReplies{w: x.w}
	out := in.WithContext(httptrace.WithClientTrace(in.Context(), &httptrace.ClientTrace{Got1xxResponse: interim.pass}))
	out.URL, out.Body, out.Close = new(*in.URL), nil, false
	wantsTrailers := httpguts.HeaderValuesContainsToken(out.Header["Te"], "trailers")
	dropConnectionHeaders(out.Header)
	if wantsTrailers {
		out.Header["Te"] = []string{"trailers"}
	}
	if out.Header["User-Agent"] == nil {
		out.Header["User-Agent"] = nil // or net/http would add its own
	}
	x.rewrite(in, out)

	res, err := p.roundTrip(out, x)
	interim.end()
	if err != nil {
		p.forwardFailed(in, x, err)
		return
	}
	dropConnectionHeaders(res.Header)
	err = x.received(res)
	if err == nil && res.StatusCode == http.StatusSwitchingProtocols {
		err = errors.New("the app switched protocols unasked")
	}
	if err != nil {
		res.Body.Close()
		p.forwardFailed(in, x, err)
		return
	}
	if err := copyReply(x.w, res); err != nil {
		p.cfg.Log.Debug("a reply broke off", "host", in.Host, "err", err)
		panic(http.ErrAbortHandler) // so that the client does not take a part for the whole
	}
}

// connectionHeaders are about one connection, and end with it. So do those that Connection names.
var connectionHeaders = []string{"Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade"}

func dropConnectionHeaders(header http.Header) {
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range connectionHeaders {
		delete(header, name)
	}
}

// interimReplies passes on such as 103 Early Hints. A transport may report one from its own goroutine, and too late.
type interimReplies struct {
	mu sync.Mutex
	w  http.ResponseWriter // nil after end
}

func (i *interimReplies) pass(status int, header textproto.MIMEHeader) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.w == nil {
		return nil
	}
	forFinal := maps.Clone(i.w.Header())
	clear(i.w.Header())
	maps.Copy(i.w.Header(), header)
	i.w.WriteHeader(status)
	clear(i.w.Header())
	maps.Copy(i.w.Header(), forFinal)
	return nil
}

func (i *interimReplies) end() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.w = nil
}

func copyReply(w http.ResponseWriter, res *http.Response) error {
	header := w.Header()
	for name, values := range res.Header {
		if earlier := header[name]; earlier != nil {
			values = slices.Concat(earlier, values)
		}
		header[name] = values
	}
	if len(res.Trailer) > 0 {
		header["Trailer"] = []string{strings.Join(slices.Sorted(maps.Keys(res.Trailer)), ", ")}
	}
	w.WriteHeader(res.StatusCode)

	err := copyBody(w, res)
	res.Body.Close()
	if err != nil || len(res.Trailer) == 0 {
		return err
	}
	err = http.NewResponseController(w).Flush() // which makes it a reply in chunks, however short it is
	for name, values := range res.Trailer {
		delete(header, name)
		header[http.TrailerPrefix+name] = values
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyBody sends on what it has before it waits for more. So a stream is not held up, and a short reply is one packet.
func copyBody(w http.ResponseWriter, res *http.Response) error {
	if res.Body == http.NoBody {
		return nil
	}
	buffer := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buffer)
	for mayWait := !hasBegun(res); ; mayWait = true {
		if mayWait {
			if err := http.NewResponseController(w).Flush(); err != nil {
				return err
			}
		}
		n, readErr := res.Body.Read(buffer[:])
		if n > 0 {
			if _, err := w.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if readErr == io.EOF {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

// hasBegun reports whether the first read of a body will not wait.
// That holds for an empty one too: a gRPC error is headers alone, which must not be sent ahead of the end.
func hasBegun(res *http.Response) bool {
	body, ok := res.Body.(interface{ HasBegun() bool })
	return res.ContentLength == 0 || ok && body.HasBegun()
}
