package bus

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
)

const zstdWindow = 4 << 20

// Compress returns a writer of zstd that uses little memory and no goroutine.
func Compress(w io.Writer) (*zstd.Encoder, error) {
	return zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWindow))
}

// Decompress returns a reader of zstd that needs no closing.
func Decompress(r io.Reader) (io.Reader, error) {
	return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8*zstdWindow))
}

// ReadLayer gives read the content of a file in zstd.
func ReadLayer(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	layer, err := Decompress(file)
	if err != nil {
		return err
	}
	return read(layer)
}

// CheckLayer returns the size of such a file's content, if that has a digest.
func CheckLayer(path, digest string) (size int64, err error) {
	sum := sha256.New()
	err = ReadLayer(path, func(layer io.Reader) (err error) {
		size, err = io.Copy(sum, layer)
		return err
	})
	if err == nil && fmt.Sprintf("sha256:%x", sum.Sum(nil)) != digest {
		err = fmt.Errorf("the layer %.19s does not have its digest", digest)
	}
	return size, err
}
