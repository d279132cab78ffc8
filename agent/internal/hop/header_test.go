package hop

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"
)

// A frame that is read leaves the stream's bytes alone, and says the same when it is written again.
func FuzzFrame(f *testing.F) {
	var seed bytes.Buffer
	if err := writeFrame(&seed, Header{Kind: KindStream, Route: "tcp_22", Client: netip.MustParseAddrPort("[2001:db8::1]:5")}); err != nil {
		f.Fatal(err)
	}
	f.Add(append(seed.Bytes(), "SSH-2.0"...))
	f.Add([]byte("\xff\xff{"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var h, again Header
		stream := bytes.NewReader(data)
		if readFrame(stream, &h) != nil {
			return
		}
		if want := len(data) - 2 - int(binary.BigEndian.Uint16(data)); stream.Len() != want {
			t.Fatalf("%d bytes are left, want %d", stream.Len(), want)
		}
		var written bytes.Buffer
		if writeFrame(&written, h) == nil && (readFrame(&written, &again) != nil || again != h) {
			t.Fatalf("%+v came back as %+v", h, again)
		}
	})
}
