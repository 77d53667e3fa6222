package unpack

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"saltbridge/saltbridge/image/gunzip"
)

// maxWindow bounds the memory that a zstd or xz stream may ask for.
const maxWindow = 128 << 20

// MagicBytes is how much of a stream tells its compression.
const MagicBytes = 10

// Decompress goes by the first bytes, as runtimes do: media types often lie.
func Decompress(stored io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(stored)
	magic, err := buffered.Peek(MagicBytes)
	switch {
	case err != nil && !IsEnd(err):
		return nil, err
	case isGzip(magic):
		return io.NopCloser(gunzip.NewReader(buffered)), nil
	case isZstd(magic):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case isXZ(magic):
		decoder, err := xz.NewReader(buffered, maxWindow)
		return io.NopCloser(decoder), err
	case isBzip2(magic):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return io.NopCloser(buffered), nil
}

// IsCompressed judges a stream by its first MagicBytes.
func IsCompressed(magic []byte) bool {
	return isGzip(magic) || isZstd(magic) || isXZ(magic) || isBzip2(magic)
}

func isGzip(magic []byte) bool { return bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 0x08}) }

func isZstd(magic []byte) bool {
	const frame, skippableFrame = "\x28\xb5\x2f\xfd", "\x2a\x4d\x18"
	return len(magic) >= 4 && (string(magic[:4]) == frame || magic[0]&0xf0 == 0x50 && string(magic[1:4]) == skippableFrame)
}

func isXZ(magic []byte) bool { return bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")) }

// isBzip2 also wants the mark of a block or of the end, since text may begin with "BZh".
func isBzip2(magic []byte) bool {
	const block, end = "1AY&SY", "\x17\x72\x45\x38\x50\x90"
	if len(magic) < MagicBytes || string(magic[:3]) != "BZh" {
		return false
	}
	mark := string(magic[4:MagicBytes])
	return mark == block || mark == end
}

// isPadding holds for the error about what follows a whole compressed stream.
// bsdtar adds zeros there when it writes to a pipe.
func isPadding(err error) bool {
	return gunzip.IsNoMember(err) || errors.Is(err, zstd.ErrMagicMismatch) ||
		errors.Is(err, bzip2.StructuralError("bad magic value in continuation file"))
}

// unreadFormat names an archive that would otherwise pass for a plain file.
func unreadFormat(start []byte) string {
	for magic, name := range map[string]string{
		"\x04\x22\x4d\x18": "lz4", "LZIP\x01": "lzip", "\x5d\x00\x00": "lzma", "\x1f\x9d": "compress",
		"7z\xbc\xaf\x27\x1c": "7z", "Rar!\x1a\x07": "rar",
	} {
		if bytes.HasPrefix(start, []byte(magic)) {
			return name
		}
	}
	return ""
}
