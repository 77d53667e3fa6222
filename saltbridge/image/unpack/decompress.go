package unpack

import (
	"bufio"
	"bytes"
	"io"

	"github.com/klauspost/compress/zstd"

	"saltbridge/saltbridge/image/gunzip"
)

const maxZstdWindow = 128 << 20

// Decompress goes by the first bytes, as runtimes do: media types often lie.
func Decompress(stored io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(stored)
	magic, err := buffered.Peek(4)
	switch {
	case err != nil && !IsEnd(err):
		return nil, err
	case isGzip(magic):
		return io.NopCloser(gunzip.NewReader(buffered)), nil
	case isZstd(magic):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// IsCompressed judges a stream by its first four bytes.
func IsCompressed(magic []byte) bool { return isGzip(magic) || isZstd(magic) }

func isGzip(magic []byte) bool { return bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 0x08}) }

func isZstd(magic []byte) bool {
	const frame, skippableFrame = "\x28\xb5\x2f\xfd", "\x2a\x4d\x18"
	return len(magic) == 4 && (string(magic) == frame || magic[0]&0xf0 == 0x50 && string(magic[1:]) == skippableFrame)
}
